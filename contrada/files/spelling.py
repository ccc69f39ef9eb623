"""What to say about a name that is not among the known ones."""

import difflib
import unicodedata
from collections.abc import Iterable

_MAX_LISTED = 12


def suggest(word: str, known: Iterable[str]) -> str:
    """Suggest the nearest known name, or else list them."""
    by_folded = {name.casefold(): name for name in known}
    if (composed := unicodedata.normalize("NFC", word)) != word and composed in by_folded.values():
        return "it has its accents as separate characters: type it again"
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[close[0]]!r}?"
    names = list(by_folded.values())
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return f"choose from {', '.join(names[:_MAX_LISTED])}{more}"
