"""The manual's pages, and the snippets on them."""

import re
from pathlib import Path

import pytest

from contrada.operations.ports import free_ports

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


class Addresses(dict):
    """A free loopback address for each that the manual names."""

    def __missing__(self, address):
        return self.setdefault(address, f"127.0.0.1:{free_ports(1)[0]}")

    def put_into(self, text):
        return ADDRESS.sub(lambda found: self[found[0]], text)
