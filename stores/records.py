"""Records of settings, such as a store's spec. They gain fields from release to release.

A field's default must be what longact did before the field existed. Records are read first and
then compared, so one from an earlier release equals one that has the new field at its default.
"""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from stores.errors import LongactError, first_line, listing


def read_record[T](kind: type[T], saved: Any, where: object, error: type[LongactError]) -> T:
    """Make the dataclass `kind` from the fields in `saved`. Errors name `where` as their source."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    if isinstance(saved, Mapping) and (unknown := sorted(saved.keys() - known)):
        raise error(
            f"{where}: records '{unknown[0]}', which this longact does not know. "
            "It was probably written by a later release; upgrade longact to read it"
        )
    try:
        return kind(**saved)
    except (TypeError, ValueError) as cause:
        raise error(f"{where}: its record is damaged ({first_line(cause)})") from cause


def differences(found: Mapping[str, object], wanted: Mapping[str, object]) -> list[str]:
    """A line for each field in which two records disagree. A tuple equals the list saved for it."""
    found, wanted = json.loads(json.dumps([found, wanted]))
    return [
        f"{field}: {found.get(field)} there, {wanted.get(field)} here"
        for field in {**found, **wanted}
        if found.get(field) != wanted.get(field)
    ]


def require_same(
    found: Mapping[str, object],
    wanted: Mapping[str, object],
    heading: str,
    error: type[LongactError],
) -> None:
    if differing := differences(found, wanted):
        raise error(listing(heading, differing))
