"""Where runs happen: processes on this host, or a Dask cluster. Leaving the block ends them."""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import ParamSpec, TypeVar

from contrada.errors import ConnectError, Error, InputError

CONNECT_TIMEOUT_SECONDS = 10

P = ParamSpec("P")
T = TypeVar("T")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Pool(ProcessPoolExecutor):
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        # Workers start here and inherit the mask. Ctrl-C reaches the whole process group, and
        # would otherwise draw a traceback from each, even before its initializer has run.
        previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return super().submit(fn, *args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _start_worker(lifeline: Connection, scratch: str) -> None:
    def end_with_parent() -> None:
        with suppress(EOFError):
            lifeline.recv_bytes()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    # Notes on the input files were given when the scenario was read, and not once for each run.
    logging.getLogger("contrada").setLevel(logging.ERROR)
    tempfile.tempdir = scratch
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def local_processes(count: int) -> Iterator[Executor]:
    """Workers that stop in mid-run when the block fails, or when this process is killed."""
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    with (
        tempfile.TemporaryDirectory(prefix="contrada-", ignore_cleanup_errors=True) as scratch,
        lifeline,
        held,
        _Pool(count, context, _start_worker, (lifeline, scratch)) as pool,
    ):
        try:
            yield pool
        except BaseException as error:
            held.close()
            if isinstance(error, BrokenExecutor):
                message = "a worker process died, perhaps for lack of memory: try fewer --jobs"
                raise Error(message) from None
            raise


@contextmanager
def dask_cluster(address: str, notify: Callable[[str], None]) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise InputError(
            '--scheduler needs Dask: in a clone of Contrada, pip install ".[dask]"'
        ) from None
    try:
        # A client that is given a bad address takes long to clean up, and prints a traceback.
        distributed.comm.addressing.get_address_host_port(address)
    except ValueError as error:
        raise InputError(f"{address!r} is not like tcp://HOST:8786: {error}") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError:
        raise ConnectError(f"no Dask scheduler answers at {address}") from None
    # Closing the client takes back whatever has not started.
    with client:
        if not client.nthreads():
            notify(f"the scheduler at {address} has no workers yet: waiting for one")
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker:
            raise Error("a run killed its Dask workers, perhaps for lack of memory") from None
        except CancelledError:
            raise Error(f"the scheduler at {address} went away, or cancelled a run") from None
