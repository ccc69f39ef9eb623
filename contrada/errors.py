"""Every error that Contrada raises on purpose, sorted by whose fault it is."""


class Error(Exception):
    """The base of all of Contrada's errors."""


class InputError(Error, ValueError):
    """Something that the caller supplied is wrong. Commands exit with 2."""


class FilterError(InputError):
    """A filter does not parse, makes no sense, or is past a limit."""

    column: int | None
    """From 1, within the line at fault. The message already shows it and `hint`."""
    hint: str | None
    """What to write instead."""

    def __init__(self, message: str, column: int | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.column = column
        self.hint = hint


class EventError(InputError):
    """An event cannot be published."""


class FileError(InputError):
    """A file cannot be read, or holds mistakes. The message names each line."""


class StorageError(FileError):
    """A stored file cannot be used for now, as on a full disk. Commands exit with 1."""


class ConnectError(Error, ConnectionError):
    """No broker could be reached, or it turned us away."""


class DisconnectedError(Error, ConnectionError):
    """This needs a broker, and the client is between connections."""


class RefusedError(Error):
    """The broker refused a request, or could not log events. The connection is still good."""


class NoListenersError(Error):
    """A request was not sent, as no subscription matches it."""


class BufferFullError(Error):
    """Too many events are unacknowledged, and the client was told not to wait for room."""


class ClosedError(Error):
    """A client or subscription was used after it was closed."""


class TimedOutError(Error, TimeoutError):
    """What was waited for did not happen in time."""


class ProtocolError(Error):
    """The other end broke the wire protocol."""


class TlsError(Error, ConnectionError):
    """A connection could not be secured, or did not stay so."""


class StartupError(Error):
    """A broker could not start, or could not go on."""


def exit_code(error: BaseException) -> int:
    """2 if the same command would fail again, so that a service manager does not retry it."""
    return 2 if isinstance(error, InputError) and not isinstance(error, StorageError) else 1
