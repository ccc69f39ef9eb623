"""Why a socket failed, in the few words that belong in a one-line message."""

import os


def first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def os_reason(error: BaseException) -> str:
    """The operating system's own words, from beneath whatever a library wrapped them in."""
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif isinstance(error, OSError) and error.errno:
            # A failed name lookup has a negative number, which only its own text explains.
            text = os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
            return text[:1].lower() + text[1:]
        elif error.__cause__:
            error = error.__cause__
        else:
            return str(error) or "the connection was closed"
