"""The fields of a payload that is a JSON object, or what firmware makes of one with printf.

Only quirks that have one meaning are mended. For any other, the reason is given.
"""

import json
import re
from typing import Any

MAX_JSON_SIZE = 256 * 1024
"""A larger payload is not looked into, since the broker does nothing else meanwhile."""

_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{").match
_SMALL_JSON_SIZE = 4096
_scan = json.JSONDecoder().raw_decode
# Python's own gives up at an integer of 4,300 digits. What is cut short is still too large to keep.
_LENIENT = json.JSONDecoder(parse_int=lambda digits: int(digits[:30]), strict=False)

_STRAY_BYTES_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}
_QUIRK = re.compile(
    r"""
      " (?: [^"\\] | \\. )*+ "?                    # Text is left as it is.
    | ' (?P<quoted> [^'"\\]*+ ) '
    | (?P<spare> ,(?=\s*+[]}]) | (?<=[:,\[\s])\+(?=\d) )
    | (?P<null> [-+]?(?i:nan)(?:\(\w*+\))? | ovf | None )  # Arduino prints ovf for a huge float.
    | (?P<infinity> (?i:inf(?:inity)?) )
    | (?P<boolean> True | False )
    """,
    re.VERBOSE | re.DOTALL,
)
_REPAIRED = {"spare": " ", "null": "null", "infinity": "Infinity"}


def read_fields(payload: bytes) -> tuple[dict[str, Any], str | None]:
    """Its fields, and why it may have more. One that does not start with `{` has none."""
    if len(payload) <= _SMALL_JSON_SIZE and payload[:1] == b"{":
        try:
            fields, end = _scan(text := payload.rstrip().decode())
            if end == len(text):
                return fields, None
        except (ValueError, RecursionError):
            pass
    if not (start := _OBJECT_START(payload)):
        return {}, None
    if len(payload) > MAX_JSON_SIZE:
        return {}, f"the payload is over {MAX_JSON_SIZE // 1024} KiB"
    data, _, rest = payload[start.end() - 1 :].partition(b"\0")
    text = data.rstrip().decode(errors="surrogateescape").translate(_STRAY_BYTES_AS_LATIN_1)
    try:
        try:
            fields = _LENIENT.decode(text)
        except ValueError:
            fields = _LENIENT.decode(_QUIRK.sub(_repair, text))
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return {}, f"the payload is not JSON near character {error.pos + 1} ({cause})"
    except RecursionError:
        return {}, "the payload is nested too deep"
    return fields, "the payload goes on after a NUL" if rest.strip(b"\0 \t\r\n") else None


def _repair(quirk: re.Match[str]) -> str:
    if quirk.lastgroup == "quoted":
        return f'"{quirk["quoted"]}"'
    if quirk.lastgroup == "boolean":
        return quirk[0].lower()
    return _REPAIRED.get(quirk.lastgroup or "", quirk[0])
