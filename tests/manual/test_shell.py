"""The `contrada` commands in the manual run in a real shell, on the files that it shows."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.manual.pages import ROOT, Addresses, cases, snippets
from tests.processes import PATIENCE_SECONDS, Running

DEFAULT_ADDRESS = "127.0.0.1:7470"
TOKENS = {f"{user}_TOKEN": user * 8 for user in ["OPS", "TILL", "ANALYST"]}
STAND_INS = {
    # What would never end, or needs another host.
    "tail -f": "cat",
    "kill -HUP PID": "true",
    "east:7470": DEFAULT_ADDRESS,
    "west:7470": DEFAULT_ADDRESS,
    # What would take long. Of `bench`, this checks only that its options exist.
    "contrada bench": "contrada bench --help",
    "configs/scenarios/first-look.yaml": "tiny.yaml",
}
FILES = {
    "quotes.csv": "symbol,price\nIBM,99.5\n",
    "log.jsonl": '{"level": "error"}\n',
    "network.gml": 'graph [ node [id 0 label "a"] node [id 1 label "b"] edge [source 0 target 1] ]',
    "tiny.yaml": "topology: {file: network.gml}\nstrategies: [covering]\n"
    "workload: {kind: stocks, subscriptions: 5, publishers: 1, events: 5}\n",
}


def lay_out(folder, addresses):
    [secure] = snippets(ROOT / "docs/security.md", "yaml")
    configs = {path.relative_to(ROOT): path.read_text() for path in ROOT.glob("configs/**/*.yaml")}
    for name, text in {**FILES, **configs, "shop.yaml": secure, "cluster.yaml": secure}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(addresses.put_into(text))


@pytest.mark.parametrize("code", [case for case in cases("sh") if "contrada " in case.values[0]])
def test_commands_succeed(brokers, tmp_path, monkeypatch, code):
    addresses = Addresses()
    if "contrada up" not in code:
        addresses[DEFAULT_ADDRESS] = brokers.url().removeprefix("contrada://")
    lay_out(tmp_path, addresses)
    for printed, stand_in in STAND_INS.items():
        code = code.replace(printed, stand_in)
    monkeypatch.chdir(tmp_path)
    search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = {"PATH": search_path, "CONTRADA_URL": addresses[DEFAULT_ADDRESS]}
    environment = {**os.environ, **TOKENS, **variables}

    with ExitStack() as background:
        for line in addresses.put_into(code).splitlines():
            words = shlex.split(line, comments=True)
            if words[:2] in (["contrada", "up"], ["contrada", "sub"]) and "0" not in words:
                arguments = [word for word in words[1:] if word != "&"]
                running = background.enter_context(Running(*arguments, env=environment))
                running.wait_for("ready" if words[1] == "up" else "subscribed")
            elif "contrada" in words:
                subprocess.run(
                    line, shell=True, check=True, env=environment, timeout=PATIENCE_SECONDS
                )
