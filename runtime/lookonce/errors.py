"""The errors that a user can mend."""


class LookonceError(Exception):
    """Says what was found, what was expected and what to do. The command line prints it and exits 2."""


class InvalidValueError(LookonceError, ValueError):
    """An argument of the wrong type, shape or range."""


class EngineMissingError(LookonceError):
    """The bundle has no engine that fits this machine. `lookonce build` makes one."""

    def __init__(self, message: str, precision: str | None = None, batch: int | None = None) -> None:
        super().__init__(message)
        self.precision, self.batch = precision or "auto", batch or 1
        """What to build."""
