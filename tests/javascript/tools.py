"""What npm installs for the tests."""

import fcntl
import subprocess

from tests.http.browser import program
from tests.manual.pages import ROOT

PACKAGE = ROOT / "javascript"


def make(target):
    """The workers take turns, so that only the first does anything."""
    program("npm", "npm")
    with (PACKAGE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["make", "--silent", "-C", ROOT, target], check=True)


def node_modules():
    """The folder with the development dependencies of javascript/package.json."""
    make("javascript/node_modules/.installed")
    return PACKAGE / "node_modules"
