"""Our names, in the few characters that units, services and variables allow."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable

from contrada.errors import InputError

# Kubernetes adds 11 characters to a StatefulSet's name, and the result must fit a DNS label.
_LONGEST_LABEL = 52
_TAKEN_HOSTS = ("localhost", "kubernetes")


def spell_in_ascii(name: str) -> str:
    """Lower case, digits and inner hyphens. Accents go, and other letters become their codes."""
    bare = (
        c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c)
    )
    spelled = "".join(c.lower() if c.isascii() else f"u{ord(c):x}" for c in bare)
    return re.sub(r"[^a-z0-9]", "-", spelled).strip("-") or "x"


def shorten(text: str, length: int) -> str:
    """Cut it, and add a digest so that names with the same start stay apart."""
    if len(text) <= length:
        return text
    return f"{text[: length - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def label(name: str) -> str:
    """A DNS label. A name that is one already stays as it is, so its certificate still fits."""
    text = spell_in_ascii(name)
    if text[0].isdigit() or text in _TAKEN_HOSTS:
        text = f"n-{text}"
    return shorten(text, _LONGEST_LABEL)


def token_variable(user: str) -> str:
    return "CONTRADA_TOKEN_" + spell_in_ascii(user).upper().replace("-", "_")


def webhook_variable(webhook: str) -> str:
    """What the names of its variables start with."""
    return "CONTRADA_WEBHOOK_" + spell_in_ascii(webhook).upper().replace("-", "_")


def convert_distinctly(
    kind: str, names: Iterable[str], convert: Callable[[str], str]
) -> dict[str, str]:
    """Convert each name, and refuse two that come out the same."""
    owners: dict[str, str] = {}
    for name in names:
        if (owner := owners.setdefault(convert(name), name)) != name:
            raise InputError(
                f"the {kind} {owner!r} and {name!r} would both be deployed as {convert(name)}: "
                "rename one, so that they differ in more than case, accents and punctuation"
            )
    return {name: converted for converted, name in owners.items()}
