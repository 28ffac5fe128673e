"""Errors that a user can act on. Each message is one line: the cause, then the next step."""


class XlalogError(Exception):
    """Base of every error that xlalog raises on purpose."""


class InputError(XlalogError):
    """An input is missing, unreadable or holds no XLA output."""


class LimitError(InputError):
    """An input is past one of the limits in docs/inputs.md."""


class ParseError(InputError, ValueError):
    """Text that should be a graph is not."""


class OutputError(XlalogError):
    """A report could not be written."""


class CaptureError(XlalogError):
    """A capture could not be started."""
