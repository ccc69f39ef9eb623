"""Putting the brokers' answers to an admin's command on a queue together."""

from collections.abc import Mapping
from typing import Any

from contrada.client.api.surveys import answers_with
from contrada.errors import InputError, RefusedError
from contrada.files.json_lines import wrap
from contrada.protocol.batch import Batch
from contrada.protocol.commands import DeleteQueue, PeekQueue, PurgeQueue, RetryDeadLetters
from contrada.protocol.event import unpack
from contrada.protocol.frames import Stamp
from contrada.protocol.queues import no_such


def merge_answer(
    command: PeekQueue | PurgeQueue | RetryDeadLetters, report: Mapping[str, Any]
) -> dict[str, Any]:
    """What the queue's broker said. Peeked events become envelopes, which may hold bytes."""
    answers, homes = _answers(report), _homes(report)
    if not answers:
        if not homes:
            raise InputError(no_such(command.queue))
        raise RefusedError(
            f"queue {command.queue!r} is at broker {homes[0]}, which did not answer: "
            "see `contrada status` before you try again"
        )
    broker, facts = next(iter(answers.items()))
    if isinstance(command, PeekQueue):
        facts = {"events": [_envelope(*each) for each in facts["events"]]}
    return {"queue": command.queue, "broker": broker, **facts, "unreachable": report["unreachable"]}


def merge_deletion(command: DeleteQueue, report: Mapping[str, Any]) -> dict[str, Any]:
    """Raises InputError if no broker has anything to delete."""
    name, unreachable = command.queue, report["unreachable"]
    if found := {broker: facts for broker, facts in _answers(report).items() if facts}:
        return {
            "queue": name,
            "is_deleted": not command.is_dry_run,
            "brokers": found,
            "unreachable": unreachable,
        }
    if homes := _homes(report):
        raise InputError(
            f"queue {name!r} is in use at broker {homes[0]}: purge it, or first remove it from the "
            "cluster file and reload"
        )
    silent = f", but {', '.join(unreachable)} did not answer" if unreachable else ""
    raise InputError(f"no broker has data of a queue {name!r}{silent}")


def _answers(report: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: facts["answer"] for name, facts in answers_with("answer", report).items()}


def _homes(report: Mapping[str, Any]) -> list[str]:
    """Where the brokers' files have the queue."""
    return sorted(filter(None, {facts.get("home") for facts in report["brokers"].values()}))


def _envelope(stamp: list[Any], offset: int, body: bytes, tries: int) -> dict[str, Any]:
    [event] = unpack(Stamp(*stamp), [offset], Batch(body), None)
    return wrap(event) | {"tries": tries}
