"""Run one target under atheris, which `pip install ".[fuzz]"` brings."""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

from tests.fuzz import NAMES, load


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--work", type=Path, help="keeps the corpus and what fails, between runs")
    parser.add_argument("--replay", type=Path, help="try only this input")
    options = parser.parse_args()
    if options.replay:
        load(options.name).check(options.replay.read_bytes())
        return

    with atheris.instrument_imports(include=["contrada"]):
        target = load(options.name)
    work = options.work or Path(tempfile.gettempdir(), f"contrada-fuzz-{options.name}")
    corpus, words = work / "corpus", work / "words"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in getattr(target, "WORDS", ()))
    words.write_text("# libFuzzer's dictionary\n" + "".join(f'"{word}"\n' for word in escaped))
    flags = [
        f"-max_total_time={options.seconds}",
        f"-dict={words}",
        f"-artifact_prefix={work}/",
        "-timeout=30",
        "-rss_limit_mb=2048",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *flags], target.check)
    atheris.Fuzz()


main()
