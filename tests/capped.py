"""Trying input that is far past a limit, where a runaway ends only a child process."""

import resource
import traceback

import psutil

from tests.forking import FORKS

MIB = 1024 * 1024


def _child(results, function, arguments, memory_mib, cpu_seconds):
    room = psutil.Process().memory_info().vms + memory_mib * MIB
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
    try:
        results.send((True, function(*arguments)))
    except BaseException:
        results.send((False, traceback.format_exc()))


def capped(function, *arguments, memory_mib=512, cpu_seconds=20):
    """What a module's own `function` returns, in a process that has only so much memory and CPU.

    The caps catch a runaway and measure nothing, so keep them many times what is needed.
    """
    results, sender = FORKS.Pipe(duplex=False)
    given = (sender, function, arguments, memory_mib, cpu_seconds)
    child = FORKS.Process(target=_child, args=given, daemon=True)
    child.start()
    with results:
        sender.close()
        try:
            has_returned, outcome = results.recv()
        except EOFError:
            has_returned, outcome = False, "the process was ended, as by its cap on CPU time"
    child.join()
    assert has_returned, outcome
    return outcome
