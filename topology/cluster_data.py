"""Where a broker keeps its data: on disk beside its cluster file, unless `data_dir` says else."""

import os
from pathlib import Path

from contrada.files.yaml_values import resolve_path

_EXTENSIONS = (".yaml", ".yml", ".json")
# Where a shell puts a pipe, as for `<(command)`.
_STREAM_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")


def means_memory(data_dir: str) -> bool:
    return data_dir.strip().lower() == "none"


def chosen_folder(directory: Path, data_dir: str) -> Path | None:
    return None if means_memory(data_dir) else resolve_path(directory, data_dir)


def default_folder(path: str | os.PathLike[str] | None, cluster: str) -> Path:
    """Return the folder in which each broker gets one of its own name."""
    file = Path(os.path.abspath(path or ""))
    if path in (None, "-") or str(file.parent) in _STREAM_FOLDERS:
        return Path.cwd() / f"{cluster}.data"
    return file.with_name(f"{file.stem if file.suffix.lower() in _EXTENSIONS else file.name}.data")
