"""Errors that herd's clients tell apart."""

from roadlake.errors import InputError


class NotRegisteredError(InputError):
    """There is no such data, definition or storage."""
