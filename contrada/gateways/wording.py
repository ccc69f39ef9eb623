"""Making untrusted text safe to quote in a log or a message."""


def one_line(text: str, most: int) -> str:
    """Nobody's text may forge a line of the log, or drive a terminal."""
    return "".join(c if c.isprintable() else " " for c in text[:most])
