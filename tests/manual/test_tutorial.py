"""The tutorial, typed into one real shell, prints what the page shows."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT, Addresses, snippets
from tests.processes import PATIENCE_SECONDS, wait_until

PAGE = ROOT / "docs/tutorial.md"


class Shell:
    """One bash, with the output of all its jobs in one file, as on a terminal."""

    def __init__(self, folder, url):
        self._screen = folder / "screen"
        search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        with self._screen.open("a") as screen:
            self.process = subprocess.Popen(
                ["bash"],
                cwd=folder,
                env={**os.environ, "PATH": search_path, "CONTRADA_URL": url},
                stdin=subprocess.PIPE,
                stdout=screen,
                stderr=screen,
                text=True,
                start_new_session=True,
            )
        self._start = 0

    def output(self):
        """Everything printed since the last command was typed."""
        return self._screen.read_text()[self._start :]

    def succeeds(self, command):
        self._start += len(self.output())
        print(f'{command}\necho "exit code $?."', file=self.process.stdin, flush=True)
        return wait_until(lambda: re.search(r"exit code (\d+)\.", self.output()))[1] == "0"

    def shows(self, lines):
        pattern = ".*".join(re.escape(line.removesuffix("...")) for line in lines)
        return re.search(pattern, self.output(), re.DOTALL)

    def follow(self, command, *lines):
        if command == "contrada status":  # The page says to repeat it.
            wait_until(lambda: self.succeeds(command) and self.shows(lines))
        else:
            assert self.succeeds(command), self.output()
            wait_until(lambda: self.shows(lines))


@pytest.fixture
def addresses():
    return Addresses()


@pytest.fixture
def shell(tmp_path, addresses):
    shell = Shell(tmp_path, addresses["127.0.0.1:7470"])
    with shell.process:
        yield shell
        if shell.process.poll() is None:
            os.killpg(shell.process.pid, signal.SIGKILL)


def test_the_tutorial(tmp_path, addresses, shell):
    for name, language in [("tutorial.yaml", "yaml"), ("publish.py", "python")]:
        [text] = snippets(PAGE, language)
        (tmp_path / name).write_text(addresses.put_into(text))
    transcript = addresses.put_into("".join(snippets(PAGE, "console")))
    for step in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        shell.follow(*step.splitlines())

    shell.process.communicate("wait\n", PATIENCE_SECONDS)  # The last step has ended every job.
    event = re.compile(r"\{.*\}")
    assert event.findall((tmp_path / "screen").read_text()) == event.findall(transcript)
