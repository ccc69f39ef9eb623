"""What a user may say about a file of events."""

from collections.abc import Collection
from dataclasses import dataclass

from contrada.errors import InputError

FORMATS = {"json": "json", "jsonl": "json", "ndjson": "json", "csv": "csv", "tsv": "csv"}
"""Each name or extension, and the reader that it stands for."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """The options of `pub --file`. Each overrules a default, or what the file would imply."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    text_columns: Collection[str] = ()
    missing: Collection[str] = ()
    """Cells that stand for no value, in any column."""

    def __post_init__(self) -> None:
        if self.format is not None and str(self.format).lower() not in FORMATS:
            raise InputError(f"--format takes one of {', '.join(FORMATS)}, not {self.format!r}")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(
                f"--encoding takes a name such as utf-16 or windows-1252, not {self.encoding!r}"
            ) from None
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter takes one character, or tab, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}")

    @property
    def table_flags(self) -> list[str]:
        """The options that were given, and that make sense only for a table."""
        values = {
            "--delimiter": self.delimiter,
            "--decimal": self.decimal,
            "--header-line": self.header_line,
            "--text": self.text_columns,
            "--missing": self.missing,
        }
        return [flag for flag, value in values.items() if value]
