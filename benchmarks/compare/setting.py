"""The hardware and the versions that a result was measured on."""

import importlib.metadata
import platform
import re
import subprocess
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.compare.servers import ACTIVEMQ_HOME, NotInstalledError, find_program
from contrada import native

VERSION_COMMANDS = {
    "NATS": ["nats-server", "--version"],
    "Mosquitto": ["mosquitto", "-h"],
    "Java": ["java", "--version"],
}


def describe() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    versions = {platform.python_implementation(): platform.python_version()}
    for package in ("contrada", "nats-py", "msgspec", "paho-mqtt"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    versions["contrada"] += " (native leaf)" if native.IS_IN_USE else " (Python leaf)"
    for name, (program, option) in VERSION_COMMANDS.items():
        with suppress(NotInstalledError):
            command = [find_program(program, program), option]
            versions[name] = _version_in(subprocess.run(command, capture_output=True).stdout)
    if (jar := ACTIVEMQ_HOME / "lib" / "activemq-client.jar").exists():
        with zipfile.ZipFile(jar) as archive:
            pom = "META-INF/maven/org.apache.activemq/activemq-client/pom.properties"
            versions["ActiveMQ"] = _version_in(archive.read(pom).partition(b"version=")[2])
    return (
        f"{psutil.cpu_count()} cores of {model[1] if model else platform.machine()} with "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, under {platform.system()}: "
        + ", ".join(f"{name} {version}" for name, version in versions.items())
    )


def _version_in(text: bytes) -> str:
    found = re.search(rb"\d+(\.\d+)+", text)
    return found[0].decode() if found else "of unknown version"
