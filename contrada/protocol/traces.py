"""W3C trace context, as it travels with an event: the traceparent, and after a space any state."""

import re
from collections.abc import Mapping

_PARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?:-[!-~]{1,64})?"
)
_STATE = re.compile(r"[ -~]{1,512}")


def valid_trace(headers: Mapping[str, object]) -> dict[str, str]:
    """The two headers, as far as they are valid. The standard has a gateway ignore the rest."""
    parent, state = headers.get("traceparent"), headers.get("tracestate")
    if not (isinstance(parent, str) and _PARENT.fullmatch(parent := parent.strip())):
        return {}
    if isinstance(state, str) and _STATE.fullmatch(state := state.strip()):
        return {"traceparent": parent, "tracestate": state}
    return {"traceparent": parent}


def packed(trace: Mapping[str, str]) -> str:
    return " ".join(trace.values())


def unpacked(text: object) -> dict[str, str]:
    """Checked again, as it goes into headers and any client may have written it."""
    parent, _, state = text.partition(" ") if type(text) is str else ("", "", "")
    return valid_trace({"traceparent": parent, "tracestate": state})
