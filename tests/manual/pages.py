"""The manual's pages, and the snippets on them."""

import re
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
ADDRESS = re.compile(r"127\.0\.0\.1:\d+")


def snippets(page, language):
    return [code for kind, code in FENCED.findall(page.read_text()) if kind == language]


def cases(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        for number, code in enumerate(snippets(page, language))
    ]


def _reserved_port():
    """Left in TIME_WAIT, so the system gives it to nobody else, but a broker can still bind it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]


class Addresses(dict):
    """A free loopback address for each that the manual names."""

    def __missing__(self, address):
        return self.setdefault(address, f"127.0.0.1:{_reserved_port()}")

    def put_into(self, text):
        return ADDRESS.sub(lambda found: self[found[0]], text)
