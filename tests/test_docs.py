"""Every Python snippet in the manual runs, against a real broker."""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from contrada.protocol.address import DEFAULT_URL
from tests.mqtt.site import MqttSite

ROOT = Path(__file__).parent.parent
SNIPPETS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet_runs(brokers, tmp_path, code):
    with ExitStack() as stack:
        if "port=1883" in code:
            stack.enter_context((site := MqttSite(tmp_path)).broker())
            code = code.replace("port=1883", f"port={site.mqtt_port}")
            code = code.replace(DEFAULT_URL, site.urls["a"])
        command = [sys.executable, "-c", code.replace(DEFAULT_URL, brokers.url())]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_quotes_example():
    output = subprocess.check_output([sys.executable, ROOT / "examples/quotes.py"], text=True)
    assert output.splitlines() == [
        "Trade(symbol='IBM', price=94.0, shares=500)",
        "alert: IBM fell from 101.0 to 94.0",
        "2 crossed the link, and 2 did not",
    ]
