"""Regular expressions. RE2 runs them, in time that is linear in the text.

RE2 does not show its parse tree. So the literal text that a pattern demands, by which it is
indexed, is found here. Whatever is not plainly literal is passed over, which is always safe.
"""

import re
from typing import Any, NamedTuple

MAX_PROGRAM_SIZE = 10_000
"""RE2's instructions, in all of a filter's patterns together."""

# A Unicode class or a range is slow to compile, even if few instructions come of it.
_WIDE_CLASS = re.compile(r"\\[pP]|-\\x\{|-[^\0-\x7f]")
_WIDE_CLASS_SIZE = 25
_MAX_MEMORY = 1024 * 1024
_SYNTAX = "the syntax is RE2's, which has no back-references and no look-around"
_PIECE = re.compile(
    r"\\[pPx]\{[^}]*\}|\\x..|\\[pP].|\\[0-7]{1,3}|\\."  # An escape
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^]\\])*+\]"  # A class
    r"|\(\?[imsU-]*\)|\{\d+(?:,\d*)?\}|.",  # Flags, a count, or one character
    re.DOTALL,
)


class Literals(NamedTuple):
    """What one alternative of a pattern demands. Either may be empty."""

    prefix: str
    longest: str


class Regexp:
    """Raises ValueError, with a problem and a hint, for a pattern that cannot be used."""

    __slots__ = ("_compiled", "ignores_case", "pattern", "size")

    def __init__(self, pattern: str) -> None:
        # Few filters need it, and every program would pay to load it.
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.log_errors, options.never_capture, options.max_mem = False, True, _MAX_MEMORY
        try:
            self._compiled: Any = re2.compile(_encoded(pattern), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")[:100]
            raise ValueError(f"this is no regular expression: {reason!r}", _SYNTAX) from None
        self.pattern = pattern
        self.size: int = max(
            self._compiled.programsize, _WIDE_CLASS_SIZE * len(_WIDE_CLASS.findall(pattern))
        )
        self.ignores_case = pattern.startswith("(?i)")
        """If so, its literals are ASCII in lower case."""

    def is_found_in(self, text: str) -> bool:
        return self._compiled.search(_encoded(text)) is not None

    def literals(self) -> list[Literals]:
        """For each alternative at the top of the pattern."""
        alternatives: list[list[str]] = [[]]
        depth = 0
        for piece in _PIECE.findall(self.pattern.removeprefix("(?i)")):
            # In `[+-[:alpha:]]`, the second bracket may end a range or start a named class.
            if piece == r"\Q" or "-[:" in piece or (piece.startswith("(?") and not depth):
                return [Literals("", "")]
            depth += (piece == "(") - (piece == ")")
            if piece == "|" and not depth:
                alternatives.append([])
            else:
                alternatives[-1].append("(" if depth else piece)
        return list(map(self._literals_of, alternatives))

    def _literals_of(self, pieces: list[str]) -> Literals:
        is_anchored = pieces[:1] in (["^"], [r"\A"])
        runs = [""]
        for piece in pieces[is_anchored:]:
            is_plain = len(piece) == 1 and piece not in ".^$*+?(){}[]\\"
            is_escaped = len(piece) == 2 and piece[0] == "\\" and not piece[1].isalnum()
            if (is_plain or is_escaped) and (piece.isascii() or not self.ignores_case):
                runs[-1] += piece[-1].lower() if self.ignores_case else piece[-1]
                continue
            if piece[0] in "*?{":
                runs[-1] = runs[-1][:-1]
            runs.append("")
        return Literals(runs[0] if is_anchored else "", max(runs[is_anchored:] or [""], key=len))


def _encoded(text: str) -> bytes:
    """Given a str, the binding would spend most of its time on converting offsets."""
    return text.encode(errors="surrogatepass")
