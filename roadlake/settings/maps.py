"""The `maps` section of `roadlake.yaml`."""

from roadlake.settings.base import Section


class LineFields(Section):
    """The columns of a line layer that say what each line is. All are optional."""

    id: str | None = None
    name: str | None = None
    highway: str | None = None
    oneway: str | None = None
    maxspeed: str | None = None
    tunnel: str | None = None


class MapSettings(Section):
    #: A folder or s3:// prefix. Maps that appear there are added.
    watch: str | None = None
    auto_promote: bool = False
    fields: LineFields = LineFields()
