"""The `traffic` section of `roadlake.yaml`."""

from zoneinfo import available_timezones

from pydantic import Field, field_validator

from roadlake.settings.base import Section
from roadlake.settings.choices import Format, PeriodLength


class ExportSettings(Section):
    formats: list[Format] = Field(["osrm", "geoparquet"])
    #: West, south, east and north. Left out: the whole map.
    bbox: tuple[float, float, float, float] | None = None
    min_vehicles: int = Field(1, ge=0)
    #: The last whole hour or day, as measured. Left out: the traffic graph.
    by: PeriodLength | None = None

    @field_validator("bbox")
    @classmethod
    def _check_box(cls, box: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if box and not (abs(box[0]) <= 180 and abs(box[2]) <= 180 and -90 <= box[1] < box[3] <= 90):
            raise ValueError("is not a box on Earth; write [west, south, east, north] in degrees")
        return box


class TrafficSettings(Section):
    #: Left out: that of the middle of the map.
    timezone: str | None = None
    #: Profiles learn from this many of the newest days that have data.
    history_days: int = Field(56, ge=1, le=3660)
    exports: ExportSettings = ExportSettings()

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, zone: str | None) -> str | None:
        # `localtime` is the host's zone, on which no result may depend.
        if zone is not None and zone not in available_timezones() - {"localtime"}:
            raise ValueError(f"{zone!r} is no time zone; write it like Europe/Lisbon")
        return zone
