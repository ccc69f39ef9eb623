"""Real broker processes with shorter timers, forked from one that has imported everything."""

import multiprocessing
import os
import sys
import threading

import contrada.operations.broker  # noqa: F401 - so that no fork has to.
from contrada.cli.main import main
from contrada.client import redial
from contrada.gateways.federation import importer, interest
from contrada.router.core import absences, certainty, peers
from tests.processes import PATIENCE_SECONDS, Running

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["pytest", __name__])


def _run(arguments, errors, linger_seconds, absence_seconds):
    os.dup2(errors.fileno(), sys.stderr.fileno())
    interest.LINGER_SECONDS = linger_seconds
    interest.ABSENCE_SECONDS = absences.ABSENCE_SECONDS = absence_seconds
    importer._TICK_SECONDS = 0.05
    certainty.RETURN_SECONDS = 0.5
    redial._LONGEST_SECONDS = peers.LONGEST_REDIAL_SECONDS = 0.2
    sys.argv = ["contrada", *arguments]
    main()


class Hasty(Running):
    def __init__(self, *arguments, linger_seconds, absence_seconds):
        self._errors, theirs = _forks.Pipe(duplex=False)
        given = (list(map(str, arguments)), theirs, linger_seconds, absence_seconds)
        self.process = _forks.Process(target=_run, args=given)
        with theirs:
            self.process.start()
        self.messages = []
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        with self._errors, open(self._errors.fileno(), encoding="utf-8", closefd=False) as lines:
            for line in lines:
                self.messages.append(line.rstrip("\n"))

    def kill(self):
        self.process.kill()
        self.process.join()

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.join(PATIENCE_SECONDS)
        has_ended = not self.process.is_alive()
        self.kill()
        self._listener.join()
        assert has_ended, self.messages
        assert not any("Traceback" in line for line in self.messages), "\n".join(self.messages)
