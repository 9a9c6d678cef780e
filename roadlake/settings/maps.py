"""The `maps` section of `roadlake.yaml`."""

from roadlake.errors import InputError
from roadlake.settings.base import Section, suggestion


class LineFields(Section):
    """The columns of a line layer that say what each line is. All are optional."""

    id: str | None = None
    name: str | None = None
    highway: str | None = None
    oneway: str | None = None
    maxspeed: str | None = None
    tunnel: str | None = None


def line_fields_of(columns: dict[str, str]) -> LineFields | None:
    for name in columns.keys() - LineFields.model_fields.keys():
        raise InputError(
            f"--field: no field {name!r}; {suggestion(name, [*LineFields.model_fields])}"
        )
    return LineFields(**columns) if columns else None


class MapSettings(Section):
    #: A folder or s3:// prefix. Maps that appear there are added.
    watch: str | None = None
    auto_promote: bool = False
    fields: LineFields = LineFields()
