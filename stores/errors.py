"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Sequence

MAX_LISTED = 20


class LongactError(Exception):
    """Base of every error that names a cause in the user's input or environment."""


class SettingsError(LongactError, ValueError):
    """An option or setting has a name or value that cannot work."""


class TableError(LongactError, ValueError):
    """A manifest, class list, rule table or annotation file is wrong or ambiguous."""


class NoHeaderError(TableError):
    """A table lacks the columns that were asked for, so it may be a table of another kind."""


class VideoError(LongactError):
    """A video, or the wanted part of it, cannot be read."""


class WeightsError(LongactError):
    """A backbone's weights are missing or do not fit it."""


class StoreError(LongactError):
    """A feature store is missing, damaged, busy or was made with other settings."""


class DamageError(StoreError):
    """Part of a store no longer reads as it was written."""


class StoreChangedError(StoreError):
    """Another process has removed or replaced what was being read."""


class RunError(LongactError):
    """A run is missing, unfinished or was made with other settings."""


def require_within(name: str, value: float | None, least: float, most: float) -> None:
    """Raise SettingsError if `value` is out of range or NaN. None means the default, and passes."""
    if value is not None and not least <= value <= most:
        raise SettingsError(f"{name} must be from {least} to {most}, not {value!s:.30}")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote within a message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def listing(heading: str, items: Sequence[str]) -> str:
    """One message for many problems, cut short so that it stays readable."""
    lines = [heading, *(f"  {item}" for item in items[:MAX_LISTED])]
    if len(items) > MAX_LISTED:
        lines.append(f"  and {len(items) - MAX_LISTED} more")
    return "\n".join(lines)
