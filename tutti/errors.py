"""What the client raises. Each message names the cause and the way out."""


class TuttiError(Exception):
    """The base of every error here. `code` is the server's word for the cause, where it gave one."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class AudioError(TuttiError):
    """The audio cannot be read, or is not what was declared."""


class OptionError(TuttiError):
    """An option, the URL or the key is not valid, or is more than the model can honour."""

    def __init__(self, message: str, code: str | None = None, *, option: str | None = None) -> None:
        super().__init__(message, code)
        #: The option's name, where the server found the fault. Unlike the message, it may be logged.
        self.option = option


class AuthError(TuttiError):
    """The server does not accept this caller."""


class UnreachableError(TuttiError):
    """No Tutti server answers, or the connection was lost and could not be restored."""


class BusyError(TuttiError):
    """The server has no room now, and suggests a wait of `retry_after_s`."""

    def __init__(self, message: str, code: str | None = None, retry_after_s: float | None = None) -> None:
        super().__init__(message, code)
        self.retry_after_s = retry_after_s


class SessionError(TuttiError):
    """The session failed or is over, or one of its segments could not be transcribed."""
