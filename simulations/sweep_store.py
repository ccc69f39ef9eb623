"""Finished runs on disk, a file each, named by a digest of all that determines the result."""

import functools
import hashlib
import json
from importlib.metadata import version
from pathlib import Path

from contrada import errors
from contrada.files.atomic import write_atomically
from contrada.simulations.results import BrokerLoad, LinkLoad, Run
from contrada.simulations.scenario import Job

FORMAT_VERSION = 1

_SIMULATED_PACKAGES = (
    "client",
    "covering",
    "files",
    "protocol",
    "router",
    "simulations",
    "topology",
)


@functools.cache
def code_fingerprint() -> str:
    """Covers the source too: a researcher edits a policy without raising the version."""
    digest = hashlib.sha256(f"{version('contrada')} {version('networkx')}".encode())
    for package in _SIMULATED_PACKAGES:
        for path in sorted(Path(errors.__file__).with_name(package).rglob("*.py")):
            if path.parent.name != "reports":
                digest.update(path.read_bytes())
    return digest.hexdigest()


class RunStore:
    def __init__(self, directory: Path, fingerprint: str | None = None) -> None:
        """A run is reused only by code with the same `fingerprint`, by default this code's."""
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._fingerprint = fingerprint or code_fingerprint()

    def load(self, job: Job) -> Run | None:
        """Return a saved run, or None if its file is absent or damaged. It can be done again."""
        try:
            fields = json.loads(self._path(job).read_bytes())["run"]
            fields["links"] = tuple(LinkLoad(**link) for link in fields["links"])
            fields["brokers"] = tuple(BrokerLoad(**broker) for broker in fields["brokers"])
            return Run(**fields)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def save(self, job: Job, run: Run) -> None:
        record = {"format": FORMAT_VERSION, "run": run.to_dict()}
        write_atomically((self._path(job), json.dumps(record).encode(), None))

    def _path(self, job: Job) -> Path:
        inputs = [FORMAT_VERSION, self._fingerprint, job.setting.identity(), job.strategy, job.seed]
        text = json.dumps(inputs, sort_keys=True, default=repr)
        return self._directory / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.json"
