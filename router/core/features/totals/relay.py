"""Carrying questions to their origins, and answers back, once for all who ask the same.

Each broker keeps the questions that wait for an answer, and who asked them. It passes on only the
first of several equal ones, as a cache collapses requests. It is also the one to ask again when its
next hop changes. So nobody further down needs a timeout, and a question for an origin that is out
of reach just waits at the last broker that it could get to.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from contrada.protocol.frames import Answer, CancelFold, Fold, Folded, Question
from contrada.protocol.priorities import NORMAL, origin_of
from contrada.router.core.features.totals.folding import Folding
from contrada.router.core.overlay.link import TreeLink
from contrada.router.core.parts import Parts
from contrada.router.core.streams.pages import PageRead

_RUN_SIZE = 40


@dataclass(eq=False, slots=True)
class Pending:
    request: int
    question: Question
    askers: dict[Hashable, Callable[[Answer], None]] = field(default_factory=dict)
    link: TreeLink | None = None
    """Where it has been passed on to."""
    folding: Folding | None = None
    """If this broker is its origin."""


class Relay:
    def __init__(self, parts: Parts) -> None:
        self.by_request: dict[int, Pending] = {}
        self._parts = parts
        self._by_question: dict[str, Pending] = {}
        self._by_asker: dict[Hashable, Pending] = {}
        self._requests = count(1)

    def ask(self, asker: Hashable, question: Question, on_answer: Callable[[Answer], None]) -> None:
        """This replaces the asker's last question. `on_answer` is never called from within."""
        self.cancel(asker)
        if (pending := self._by_question.get(key := repr(question))) is None:
            pending = Pending(next(self._requests), question)
            self._by_question[key] = self.by_request[pending.request] = pending
            # Behind its filters, so that the origin's publishers have stopped quenching.
            self._parts.propagation.after_sending(partial(self._pass_on, pending))
        pending.askers[asker] = on_answer
        self._by_asker[asker] = pending

    def cancel(self, asker: Hashable) -> None:
        """Take back its question, if it has one."""
        if pending := self._by_asker.pop(asker, None):
            del pending.askers[asker]
            if not pending.askers:
                self._remove(pending)
                if pending.link:
                    pending.link.send(CancelFold(pending.request))

    def on_fold(self, link: TreeLink, fold: Fold) -> None:
        def send_back(answer: Answer) -> None:
            if not link.closed:
                # A row needs every stream's answer, so none may wait behind the others.
                queue = link.connection.queue(NORMAL)
                queue.enqueue(Folded(fold.request, answer), _size(answer))

        self.ask((link, fold.request), fold.question, send_back)

    def on_cancel(self, link: TreeLink, frame: CancelFold) -> None:
        self.cancel((link, frame.request))

    def on_folded(self, link: TreeLink, frame: Folded) -> None:
        if (pending := self.by_request.get(frame.request)) and pending.link is link:
            self._answer(pending, frame.answer)

    def on_page(self, signal: PageRead) -> bool:
        """Hand it to the folding that asked for it. Only those use negative numbers."""
        page = signal.page
        if (pending := self.by_request.get(-page.request)) and pending.folding:
            self._parts.context.scheduler.match(pending.folding.on_page(page))
        return page.request < 0

    def on_link_left(self, link: TreeLink) -> None:
        for asker in [a for a in self._by_asker if isinstance(a, tuple) and a[0] is link]:
            self.cancel(asker)

    def follow_next_hops(self) -> None:
        """Ask again wherever the way to an origin has changed."""
        for pending in self.by_request.values():
            if not pending.folding and (
                not pending.link or pending.link is not self._next_hop(pending)
            ):
                self._parts.propagation.after_sending(partial(self._pass_on, pending))

    def _next_hop(self, pending: Pending) -> TreeLink | None:
        return self._parts.neighbours.next_hop(origin_of(pending.question.stream))

    def _pass_on(self, pending: Pending) -> None:
        if pending.request not in self.by_request or pending.folding:
            return
        if origin_of(pending.question.stream) == self._parts.context.name:
            if self._parts.membership.own.is_syncing:
                return
            send = partial(self._answer, pending)
            pending.folding = Folding(self._parts, -pending.request, pending.question, send)
            pending.folding.begin()
        elif (link := self._next_hop(pending)) is not pending.link:
            if pending.link:
                pending.link.send(CancelFold(pending.request))
            pending.link = link
            if link:
                link.send(Fold(pending.request, pending.question))

    def _answer(self, pending: Pending, answer: Answer) -> None:
        if pending.request in self.by_request:
            self._remove(pending)
            for asker in pending.askers:
                del self._by_asker[asker]
            for on_answer in pending.askers.values():
                on_answer(answer)

    def _remove(self, pending: Pending) -> None:
        del self.by_request[pending.request], self._by_question[repr(pending.question)]
        if pending.folding:
            pending.folding.is_cancelled = True


def _size(answer: Answer) -> int:
    return sum(sum(map(len, each.groups)) + _RUN_SIZE * len(each.runs) for each in answer.partials)
