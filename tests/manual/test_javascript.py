"""Every snippet on the JavaScript page runs in Node, and prints what it says."""

import re
import subprocess

import pytest

from tests.http.site import Site
from tests.javascript.tools import install
from tests.manual.pages import ROOT, Addresses, cases
from tests.processes import PATIENCE_SECONDS


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (site := Site(tmp_path_factory.mktemp("site"))).broker():
        yield site


@pytest.mark.parametrize("code", cases("js", [ROOT / "docs/javascript.md"]))
def test_snippet_runs(site, tmp_path_factory, code):
    code = Addresses({"127.0.0.1:8470": f"127.0.0.1:{site.port}"}).put_into(code)
    command, folder = ["node", "--input-type=module", "--eval", code], install(tmp_path_factory)
    output = subprocess.check_output(command, cwd=folder, text=True, timeout=PATIENCE_SECONDS)
    assert output.splitlines() == re.findall(r"console\.log\(.*\); // (.*)", code) != []
