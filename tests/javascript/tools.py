"""What npm installs for the tests."""

import fcntl
import subprocess
from contextlib import contextmanager
from functools import cache

from tests.http.browser import program
from tests.manual.pages import ROOT

PACKAGE = ROOT / "javascript"

_NPM = ("npm", "--loglevel=error", "--no-audit", "--no-fund", "--no-update-notifier")


@contextmanager
def _turn():
    """One worker at a time may write in the package's folder."""
    with (PACKAGE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def node_modules():
    """The folder with the development dependencies of javascript/package.json."""
    program("npm", "npm")
    with _turn():
        subprocess.run(["make", "-sC", ROOT, "javascript/node_modules/.installed"], check=True)
    return PACKAGE / "node_modules"


def install(tmp_path_factory):
    """An application's folder outside the checkout, which has installed the package's tarball."""
    return _install(tmp_path_factory.getbasetemp() / "application")


@cache
def _install(folder):
    node_modules()
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module"}')
    with _turn():
        subprocess.run([*_NPM, "pack", "--pack-destination", folder], cwd=PACKAGE, check=True)
    [tarball] = folder.glob("*.tgz")
    subprocess.run([*_NPM, "install", "--prefer-offline", tarball], cwd=folder, check=True)
    return folder
