"""Pick the target, write its files without harming others, and say what to do next."""

import os
import tempfile
from pathlib import Path

from contrada.errors import FileError, InputError
from contrada.operations.render.compose import render_compose
from contrada.operations.render.containers import choose_image
from contrada.operations.render.draft import HEADER, Draft
from contrada.operations.render.kubernetes import render_kubernetes
from contrada.operations.render.systemd import render_systemd


def render_deployment(path: str, target: str, out: Path, image: str | None = None) -> str:
    """Write the files into `out`, and return a report for the operator."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file: give the cluster file's path")
    draft = Draft(path)
    if target == "systemd":
        if image is not None:
            raise InputError("systemd runs no image: remove --image")
        deployment = render_systemd(draft, out.absolute())
    else:
        render = render_compose if target == "compose" else render_kubernetes
        deployment = render(draft, out.absolute(), choose_image(image))
    files = {out / name: text for name, text in deployment.files.items()}
    try:
        for file in files:
            _check_replaceable(file, path)
        for file, text in files.items():
            _write(file, text)
        for file in sorted(set(out.glob("*.service")) - files.keys()):
            if _is_ours(file):
                draft.note(f"{file} is left from before. Disable that unit, and delete the file.")
    except OSError as error:
        raise FileError(f"cannot write in {out}: {error.strerror}: choose another --out") from None
    lines = [f"wrote {file}" for file in files] + [f"note: {note}" for note in draft.notes]
    for number, step in enumerate(deployment.steps, 1):
        lines += ["", f"{number}. {step.purpose}:", *(f"   {line}" for line in step.commands)]
    return "\n".join(lines)


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(HEADER)) == HEADER.encode()


def _check_replaceable(file: Path, source: str) -> None:
    if not file.exists():
        return
    if file.samefile(source):
        raise FileError(f"{file} is the cluster file itself: choose another --out")
    if not _is_ours(file):
        raise FileError(f"{file} was not written by render: move it, or choose another --out")


def _write(file: Path, text: str) -> None:
    """In one step, since a broker may be reloading it. It holds no secret, so all may read it."""
    if not file.parent.is_dir():
        file.parent.mkdir(parents=True)
        # Whatever the umask, a container's user must get in.
        file.parent.chmod(0o755)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as scratch:
        fresh = Path(scratch, file.name)
        fresh.write_text(text, encoding="utf-8")
        fresh.chmod(0o644)
        fresh.replace(file)
