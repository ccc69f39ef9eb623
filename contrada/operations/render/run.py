"""Pick the target, write its files without harming others, and say what to do next."""

import os
from pathlib import Path

from contrada.errors import FileError, InputError
from contrada.files.atomic import write_atomically
from contrada.operations.render.compose import render_compose
from contrada.operations.render.containers import choose_image
from contrada.operations.render.kubernetes import render_kubernetes
from contrada.operations.render.plan import HEADER, Plan
from contrada.operations.render.systemd import render_systemd


def render_deployment(path: str, target: str, out: Path, image: str | None = None) -> str:
    """Write the files into `out`, and return a report for the operator."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file: give the cluster file's path")
    plan = Plan(path)
    if target == "systemd":
        if image is not None:
            raise InputError("systemd runs no image: remove --image")
        deployment = render_systemd(plan, out.absolute())
    else:
        render = render_compose if target == "compose" else render_kubernetes
        deployment = render(plan, out.absolute(), choose_image(image))
    files = {out / name: text for name, text in deployment.files.items()}
    try:
        for file in files:
            _check_replaceable(file, path)
        for file, text in files.items():
            _write(file, text)
        for file in sorted(set(out.glob("*.service")) - files.keys()):
            if _is_ours(file):
                plan.note(f"{file} is left from before. Disable that unit, and delete the file.")
    except OSError as error:
        raise FileError(f"cannot write in {out}: {error.strerror}: choose another --out") from None
    lines = [f"wrote {file}" for file in files] + [f"note: {note}" for note in plan.notes]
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
    write_atomically((file, text.encode(), 0o644))
