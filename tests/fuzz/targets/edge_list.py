"""Edge lists and router maps, damaged and as a spreadsheet saves them."""

import csv
import io
import random

from tests.topology import graph_fuzzing

SEEDS = [
    b'Links;;\n\nSource;Target;Delay (ms)\n"a";b;1,5\nb;c;2,125\n;;\n',
    b"# c\na b 2 # d\n\"New York\" b {'delay': 5}\n",
    b'from\tto\tnote\tlatency\na\tb\t"x\ny"\t3us\n',
    b"a,b,2.5\nb,c,\n",
    b"1 @Perth,+WA + bb (2) &1 -> <2> <3> {-9} =one r0\n-9 =far r1\n",
]
WORDS = [*graph_fuzzing.WORDS, b"sep=;", b" # ", b'""', b"{1: 2}", b"|"]
ROUNDS = 80


def check(data):
    def write(graph):
        delimiter = chance.choice(",;\t")
        has_header, mark = chance.random() < 0.5, "." if delimiter == "," else chance.choice(".,")
        quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        if not has_header and any(set(name) & set("#{;,|") for name in graph):
            quoting = csv.QUOTE_ALL  # Nothing else could show where such a name ends.
        writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
        if has_header:
            writer.writerows([["Our links", "", ""], [], ["From", "To", "Delay [ms]"]])
        for first, second, delay in graph.edges(data="delay"):
            writer.writerow([first, second, str(delay).replace(".", mark)])
        writer.writerow(["", "", ""])
        return text.getvalue()

    chance = random.Random(data)
    graph_fuzzing.check_file("g.cch" if b"@" in data else "g.csv", data)
    graph_fuzzing.check_written("g.csv", data, write)
