"""What the manual points at exists."""

import re

import pytest

from tests.manual.pages import FENCED, PAGES, README, ROOT

each_page = pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem
)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    """The file and the anchor of each link within the project."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@each_page
def test_paths_in_the_source_exist(page):
    folders = "benchmarks|client|configs|contrada|covering|examples|javascript|router"
    folders += "|simulations|tests|topology"
    paths = re.findall(rf"`((?:{folders})/[\w./-]+)`", prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {path for path, _ in links(README)} <= {README}
