"""All that users may rely on, as text: each module here describes what its `.txt` file pins.

A line is one fact about the line that it is indented under. So whatever is new and optional only
adds lines, and whatever could break a user's program takes one away.
"""

from pathlib import Path

from tests.compatibility.surface import cluster_file, commands, http, python, scenario_file

REGENERATE = "python -m tests.compatibility.surface"
INDENT = "    "

DESCRIBERS = {
    "python": python.describe,
    "commands": commands.describe,
    "http": http.describe,
    "cluster_file": cluster_file.describe,
    "scenario_file": scenario_file.describe,
}


def path_of(part):
    return Path(__file__).with_name(f"{part}.txt")


def as_text(tree, depth=0):
    """A tree maps each line to the tree below it."""
    return "".join(
        f"{INDENT * depth}{line}\n{as_text(below, depth + 1)}" for line, below in tree.items()
    )


def facts(text):
    """Each line, after those that it is under."""
    found, above = [], []
    for line in text.splitlines():
        above[(len(line) - len(line.lstrip())) // len(INDENT) :] = [line.strip()]
        found.append(tuple(above))
    return found


def verdict(pinned, actual):
    """What to tell whoever has changed the product. Empty if the two say the same."""
    gone, new = _only_in(pinned, actual), _only_in(actual, pinned)
    if gone:
        return (
            f"A BREAK: this was removed or changed, and users rely on it. Put it back.\n{gone}"
            + (f"This is new:\n{new}" if new else "")
            + f"Only if a type was widened, and every old call still works: {REGENERATE}"
        )
    if new:
        return f"This was only added. Document it, and pin it for good with: {REGENERATE}\n{new}"
    return ""


def _only_in(text, other):
    lone = set(facts(text)) - set(facts(other))
    topmost = (fact for fact in facts(text) if fact in lone and fact[:-1] not in lone)
    return "".join(f"  {' > '.join(fact)}\n" for fact in topmost)
