import threading

import pytest
import trio

from contrada.router.server.disk_worker import DiskWorker


def run(use):
    async def main():
        async with trio.open_nursery() as nursery:
            await use(DiskWorker(nursery))
            nursery.cancel_scope.cancel()

    trio.run(main)


def test_jobs_are_answered_in_order_and_only_the_answers_run_in_trios_thread():
    answers, ours = [], threading.get_ident()

    async def use(worker):
        for number in range(50):
            worker.submit(
                lambda number=number: (number, threading.get_ident() == ours),
                lambda result: answers.append((*result, threading.get_ident() == ours)),
            )
        with pytest.raises(ZeroDivisionError):
            await worker.run(lambda: 1 / 0)
        assert await worker.run(lambda: "on") == "on"

    run(use)
    assert answers == [(number, False, True) for number in range(50)]


@pytest.mark.parametrize("calls", [(lambda: 1 / 0, print), (lambda: 0, lambda zero: 1 / zero)])
def test_a_failure_of_a_job_or_its_answer_ends_the_nursery(calls):
    async def use(worker):
        worker.submit(*calls)
        await trio.sleep_forever()

    with pytest.raises(ExceptionGroup) as caught:
        run(use)
    assert [type(each) for each in caught.value.exceptions] == [ZeroDivisionError]


def test_the_end_waits_for_the_job_in_hand():
    has_begun, may_end, done = threading.Event(), threading.Event(), []

    def job():
        has_begun.set()
        may_end.wait()
        done.append("job")

    async def main():
        async with trio.open_nursery() as nursery:
            DiskWorker(nursery).submit(job, lambda _: None)
            await trio.to_thread.run_sync(has_begun.wait)
            nursery.cancel_scope.cancel()
            may_end.set()
        assert done == ["job"]

    trio.run(main)
