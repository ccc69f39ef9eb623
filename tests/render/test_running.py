"""A rendered service runs, with its paths and ports moved to ones that a test may use."""

import shutil
import signal
import subprocess
import sys

import pytest

from contrada.operations.certificates.issuing import issue_certificates
from contrada.operations.ports import free_ports
from contrada.topology.cluster_file import load_outline
from tests.processes import Running, wait_until
from tests.render.rendering import Rendered

PLAIN = "brokers: {Hub: {address: 127.0.0.1}}\n"
SECURED = PLAIN + "tls: {dir: certs}\nusers: {me: {token: written-in-the-file}}\n"


@pytest.mark.parametrize("text", [PLAIN, SECURED], ids=["plain", "secured"])
def test_the_health_check_passes_only_while_the_broker_runs(tmp_path, monkeypatch, text):
    rendered = Rendered(tmp_path, text, "compose")
    service = rendered.services()["hub"]
    port, http_port = free_ports(2)
    moves = {"0.0.0.0:7470": f"127.0.0.1:{port}", "8470": str(http_port)}
    moves |= {"/etc/contrada": str(rendered.out), "/var/lib/contrada": str(tmp_path / "volume")}

    def move(words):
        for old, new in moves.items():
            words = words.replace(old, new)
        return words

    def is_healthy():
        _, _, *arguments = service["healthcheck"]["test"]
        command = [sys.executable, *map(move, arguments)]
        return subprocess.run(command, capture_output=True).returncode == 0

    (rendered.out / "config/cluster.yaml").write_text(move(rendered.derived_text()))
    if tls := (source := load_outline(rendered.source)).tls:
        issue_certificates(source)
        (rendered.out / "certs").mkdir()
        for file in (tls.authority, tls.certificate("Hub"), tls.key("Hub")):
            shutil.copy(file, rendered.out / "certs")
    for variable in service.get("environment", ()):
        monkeypatch.setenv(variable, "given-to-the-container")

    with Running(*map(move, service["command"])) as broker:
        broker.wait_for("ready")
        wait_until(is_healthy)
        broker.process.send_signal(signal.SIGTERM)
        assert broker.finish() == 0
    assert not is_healthy()
    assert (tmp_path / "volume/hub/log.sqlite").is_file()
