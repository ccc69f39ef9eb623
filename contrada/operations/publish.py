"""Publishing from the command line, with an account of how far it got."""

import itertools
import json
import math
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from contrada.errors import Error, FileError, InputError
from contrada.operations.handling import Handling
from contrada.operations.publisher import Destination, publisher
from contrada.operations.tables import count_of
from contrada.protocol.priorities import Priority

_JSON_SCALAR = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_PROGRESS_SECONDS = 5
_LONGEST_SHOWN = 40


def parse_attributes(arguments: Iterable[str]) -> dict[str, Any]:
    """Read `NAME=VALUE` and `NAME:=JSON`."""
    attributes: dict[str, Any] = {}
    for argument in arguments:
        left, equals, text = argument.partition("=")
        name = left.removesuffix(":")
        if not (name and equals):
            raise InputError(
                f"{argument!r} is not NAME=VALUE: write price=99.5, with no spaces around the =, "
                "or name a file with --file"
            )
        if name in attributes:
            raise InputError(f"{name!r} is given twice: for a list, write '{name}:=[1, 2]'")
        is_json = left != name or _is_json_scalar(text)
        try:
            attributes[name] = json.loads(text) if is_json else text
        except (ValueError, RecursionError):
            raise InputError(
                f"{text[:80]!r} after {name}:= is not JSON: for text, write {name}=VALUE, or "
                f"keep the quotes from the shell, as in '{name}:=\"42\"'"
            ) from None
    return attributes


def _is_json_scalar(text: str) -> bool:
    # No float holds 12e45678, so it is a hash or a part number rather than infinity.
    return bool(_JSON_SCALAR.fullmatch(text)) and abs(json.loads(text)) != math.inf


def _dotted_name_note(event: dict[str, Any]) -> str | None:
    """A warning about the first name that a filter would take for a path, if there is one."""
    if "." not in "".join(event):
        return None
    for name, value in event.items():
        outer, *inner = name.split(".")
        if inner and all(map(str.isidentifier, [outer, *inner])):
            shown = json.dumps(value, ensure_ascii=False)
            nested = shown if len(shown) <= _LONGEST_SHOWN and shown.isprintable() else "..."
            for key in reversed(inner):
                nested = f'{{"{key}": {nested}}}'
            return (
                f"{name} is published as one flat name, which {name} in a filter does not match: "
                f'filter on "{name}", with the double quotes, or nest it, as in '
                f"{outer}:={shlex.quote(nested)}"
            )
    return None


def forget_keys(
    to: Destination, keys: Iterable[str], priority: Priority, say: Callable[[str], None]
) -> None:
    with publisher(to, say) as client:
        for key in keys:
            client.forget(key, priority=priority)
        client.flush()


def publish_one(
    to: Destination, event: dict[str, Any], handling: Handling, say: Callable[[str], None]
) -> None:
    """With no attributes, it only sends what the state file holds."""
    if note := _dotted_name_note(event):
        say(note)
    with publisher(to, say) as client:
        if event:
            with handling.sender(client) as send:
                send(event)
        client.flush()


def publish_file(
    to: Destination,
    name: str,
    events: Iterator[tuple[int, dict[str, Any]]],
    additions: dict[str, Any],
    handling: Handling,
    say: Callable[[str], None],
) -> None:
    """Publish in order, and stop at the first bad row. The error's note says what got through."""
    progress = _Progress(say, handling.as_transaction)
    note = None
    # A file that cannot be read at all is the user's first problem, before any broker.
    try:
        events = itertools.chain(list(itertools.islice(events, 1)), events)
    except InputError as error:
        error.add_note(progress.account())
        raise
    with publisher(to, say) as client:
        try:
            with handling.sender(client) as send:
                for line, attributes in events:
                    event = attributes | additions if additions else attributes
                    if note is None and (note := _dotted_name_note(event)):
                        say(note)
                    try:
                        send(event)
                    except InputError as error:
                        raise FileError(f"{name}:{line}: {error}") from None
                    progress.advance(line)
            progress.is_uncommitted = False
            client.flush()
        except InputError as error:
            client.flush()
            error.add_note(progress.account())
            raise
        except KeyboardInterrupt:
            client.flush()
            say(f"Interrupted. {progress.account()}")
            raise
        except Error as error:
            error.add_note(
                f"{count_of(progress.count, 'event')} had been read, up to line {progress.line}. "
                "Nothing after that was published."
            )
            raise
    say(f"published {count_of(progress.count, 'event')}")


class _Progress:
    def __init__(self, say: Callable[[str], None], is_uncommitted: bool) -> None:
        self.is_uncommitted = is_uncommitted
        self.count = 0
        self.line = 0
        self._say = say
        self._next_report = time.monotonic() + _PROGRESS_SECONDS

    def advance(self, line: int) -> None:
        self.count += 1
        self.line = line
        if self.count % 1000 == 0 and time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _PROGRESS_SECONDS
            self._say(f"{self.count:,} events so far, up to line {line}")

    def account(self) -> str:
        if self.is_uncommitted or not self.count:
            return "Nothing was published."
        return (
            f"Published {count_of(self.count, 'event')}, the last from line {self.line}, and "
            "nothing after that."
        )
