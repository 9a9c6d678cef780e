"""A project: its settings, and the parts of the engine opened with them."""

import copy
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from roadlake.archive.batch import goes_further
from roadlake.archive.layer import Layer
from roadlake.base.clock import Clock, system_clock
from roadlake.base.folders import is_read_only, scratch_folder
from roadlake.errors import InputError, RoadlakeError, SettingsError
from roadlake.herd import withdrawals
from roadlake.lake.catalog.database import Catalog
from roadlake.lake.files import Lake
from roadlake.lake.ownership.claims import OwnedStorage, Ownership
from roadlake.lake.storage.base import Storage
from roadlake.lake.storage.choose import open_storage
from roadlake.lake.storage.local import LocalStorage
from roadlake.roads import windows
from roadlake.roads.base_maps import Maps
from roadlake.roads.lineups import profiles_with_results
from roadlake.roads.map_inbox import Inbox
from roadlake.roads.recipe import recipe_of
from roadlake.roads.result_sets import ResultSet, ResultSets
from roadlake.settings.base import milliseconds, suggestion
from roadlake.settings.choices import VEHICLE_PROFILES, VehicleProfile, of_profile
from roadlake.settings.plugins import load_plugin
from roadlake.settings.project import FILE_NAME, load_settings, project_folder
from roadlake.tables import published

if TYPE_CHECKING:
    import sqlalchemy as sa

    from roadlake.apps.jars import Jars
    from roadlake.archive.rows import Rows
    from roadlake.features.layer_tables import LayerTables
    from roadlake.roads.pipeline import Pipeline
    from roadlake.roads.postgis.loads import Loads
    from roadlake.roads.traces import MatchedTraces
    from roadlake.roads.trips.days import TripDays
    from roadlake.roads.trips.reading import Stops, Trips
    from roadlake.streams.kafka import Kafka
    from roadlake.tables.tables import Tables
    from roadlake.traffic.road_speeds import RoadSpeeds
    from roadlake.traffic.routes import Routes

STATE_FOLDER = ".roadlake"
CATALOG_FILE = "catalog.sqlite"
# Then it is opened anew, for what cannot be seen to change, such as a key in a file.
_KEPT_S = 300
_PARTS_OF_A_PROFILE = (
    *("matches", "pipeline", "speeds", "loads", "maps", "result_sets"),
    *("routes", "trips", "stops", "trip_days"),
)


class Project:
    """Parts are opened, and heavy ones imported, on first use."""

    #: Whose matches and speeds it gives. See `of_profile`.
    profile: VehicleProfile = "car"

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, clock: Clock = system_clock
    ) -> None:
        self.folder = project_folder(folder)
        self.settings = load_settings(self.folder)
        self.state_folder = self.folder / STATE_FOLDER
        self._clock = clock
        self._layers: dict[str, Layer] = {}
        self._views: dict[VehicleProfile, Self] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "unclaimed_lake" in vars(self):
            self.unclaimed_lake.catalog.close()

    def query(self, layer: str, filter: str | None = None, original: bool = False) -> "Rows":
        """A layer's records, each once. `original` adds their bytes, keys, headers and offsets."""
        from roadlake.archive.reading import query

        return query(self.layer(layer), filter, original)

    def sql(self, query: str, parameters: Any = None) -> "Rows":
        """Of all layers and results. `parameters` are the values of its `?` or `$name` marks."""
        return self.tables.sql(query, parameters)

    def of_profile(self, profile: VehicleProfile) -> Self:
        """The same open project, with the `matches` and `speeds` of that kind of vehicle."""
        if profile not in VEHICLE_PROFILES:
            hint = suggestion(profile, list(VEHICLE_PROFILES))
            raise InputError(f"There is no profile {profile!r}; {hint}")
        if profile == self.profile:
            return self
        if profile not in self._views:
            lake, view = self.lake, copy.copy(self)
            for part in _PARTS_OF_A_PROFILE:
                vars(view).pop(part, None)
            view.lake, view.profile = lake, profile
            self._views |= {self.profile: self, profile: view}
        return self._views[profile]

    def by_profile(self) -> list[Self]:
        """For cars, and for each other profile that has layers or results."""
        known = {"car", *self.settings.matched_profiles, *profiles_with_results(self.lake)}
        return [self.of_profile(profile) for profile in VEHICLE_PROFILES if profile in known]

    def all_result_sets(self) -> list[ResultSet]:
        return [each for view in self.by_profile() for each in view.result_sets.all()]

    @cached_property
    def matches(self) -> "MatchedTraces":
        from roadlake.roads.traces import MatchedTraces

        return MatchedTraces(self.result_sets, self.maps)

    @cached_property
    def pipeline(self) -> "Pipeline":
        from roadlake.roads.pipeline import Pipeline
        from roadlake.roads.trips.stage import TripStage

        sets, settings = self.result_sets, self.settings
        trips = TripStage(sets, self.trip_days, self.layer, settings.layers.keys())
        return Pipeline(sets, self.maps, self.layer, settings.matching, self.loads, trips)

    @cached_property
    def trips(self) -> "Trips":
        from roadlake.roads.trips.reading import Trips

        return Trips(self.trip_days, self.result_sets, self.maps)

    @cached_property
    def stops(self) -> "Stops":
        from roadlake.roads.trips.reading import Stops

        return Stops(self.trip_days)

    @cached_property
    def trip_days(self) -> "TripDays":
        from roadlake.roads.trips.days import TripDays
        from roadlake.roads.trips.zones import ZonesFile

        zones, stop_ms = ZonesFile(), milliseconds(self.settings.trips.stop)
        if given := self.settings.zones:
            zones = ZonesFile(self.folder / Path(given.file).expanduser(), given.field, given.layer)
        return TripDays(self.lake, self.profile, stop_ms, zones, bool(self.settings.postgis))

    @cached_property
    def speeds(self) -> "RoadSpeeds":
        from roadlake.traffic.road_speeds import RoadSpeeds

        return RoadSpeeds(self.result_sets, self.maps, self.settings.traffic)

    @cached_property
    def routes(self) -> "Routes":
        from roadlake.traffic.routes import Routes

        return Routes(self.speeds, self.trip_days)

    @cached_property
    def loads(self) -> "Loads":
        from roadlake.roads.postgis.loads import GeopackageLoads, PostgisLoads

        if url := self.settings.postgis:
            keep = self.settings.postgis_keep
            return PostgisLoads(self.result_sets, self.maps, url.get_secret_value(), keep)
        lock = self.state_folder / "geopackage.lock"
        return GeopackageLoads(self.result_sets, self.maps, self.geopackage, lock)

    @cached_property
    def tables(self) -> "Tables":
        from roadlake.tables.tables import Tables

        is_matching = bool(self.settings.matched_profiles)
        return Tables(self.lake, self.layers, lambda p: self.of_profile(p).maps, is_matching)

    @cached_property
    def jars(self) -> "Jars":
        from roadlake.apps.jars import Jars

        return Jars(self.lake, self.settings.apps)

    @property
    def geopackage(self) -> Path:
        return self.folder / f"{of_profile('speeds', self.profile)}.gpkg"

    @cached_property
    def maps(self) -> Maps:
        cache = (
            scratch_folder(self) if is_read_only(self.state_folder) else self.state_folder / "cache"
        )
        others = [profile for profile in self.settings.matched_profiles if profile != "car"]
        return Maps(self.result_sets, cache, self.settings.maps, self.settings.s3, others)

    @cached_property
    def map_inbox(self) -> Inbox | None:
        if (watched := self.settings.maps.watch) is None:
            return None
        return Inbox(self.lake.catalog, open_storage(watched, self.folder, self.settings.s3))

    @cached_property
    def result_sets(self) -> ResultSets:
        lateness_ms = milliseconds(self.settings.matching.lateness)
        return ResultSets(self.lake, recipe_of(self.settings, self.profile), lateness_ms)

    def layer(self, name: str) -> Layer:
        if name not in self.settings.layers:
            hint = suggestion(name, list(self.settings.layers))
            raise InputError(f"The project has no layer {name!r}; {hint}")
        if name not in self._layers:
            settings, registry = self.settings.layers[name], self.settings.schema_registry
            self._layers[name] = Layer(name, settings, self.lake, self.folder, registry)
        return self._layers[name]

    @property
    def layers(self) -> list[Layer]:
        return [self.layer(name) for name in self.settings.layers]

    def feature_tables(self, name: str) -> "LayerTables":
        from roadlake.features.layer_tables import LayerTables

        if (url := self.settings.postgis) is None:
            raise SettingsError(
                f"The layer {name} has `postgis` handlers, but the project names no database. Add "
                "a top-level line like\npostgis: postgresql://user:password@localhost/gis"
            )
        layer, settings = self.layer(name), self.settings.layers[name]
        return LayerTables(
            layer,
            settings.handlers,
            url.get_secret_value(),
            self.id,
            settings.takes_over,
            lambda: self.kafka,
        )

    def is_streamed(self, layer: str) -> bool:
        return bool(self.settings.kafka and self.settings.layers[layer].topic)

    @cached_property
    def kafka(self) -> "Kafka":
        from roadlake.streams.kafka import Kafka

        if self.settings.kafka is None:
            raise SettingsError(
                f"{self.folder / 'roadlake.yaml'} names no broker. Add a line like\n"
                'kafka: {bootstrap.servers: "localhost:9092"}'
            )
        settings: dict[str, Any] = dict(self.settings.kafka)
        for name, value in settings.items():
            # Runs start in other folders, so certificates must not depend on the current one.
            if name.endswith(".location") and (self.folder / value).exists():
                settings[name] = str(self.folder / value)
        if "oauth_cb" in settings:
            settings["oauth_cb"] = load_plugin(settings["oauth_cb"], self.folder)
        return Kafka(settings)

    @property
    def id(self) -> str:
        return self.lake.ownership.project_id

    @cached_property
    def lake(self) -> Lake:
        if self._is_backup_without_catalog():
            from roadlake.archive.rebuild import restore_to_read

            self.unclaimed_lake = self._lake_on(scratch_folder(self) / CATALOG_FILE)
            restore_to_read(self.unclaimed_lake)
        else:
            self.unclaimed_lake.ownership.check_project()
        return self.unclaimed_lake

    @cached_property
    def unclaimed_lake(self) -> Lake:
        """Without the check that catalog and storage belong together. For rebuilding."""
        url = self.settings.catalog
        return self._lake_on(url.get_secret_value() if url else self.state_folder / CATALOG_FILE)

    def _is_backup_without_catalog(self) -> bool:
        """One where a rebuild could not write."""
        if self.settings.catalog or (self.state_folder / CATALOG_FILE).exists():
            return False
        root = self.storage.root if isinstance(self.storage, LocalStorage) else None
        return is_read_only(self.state_folder) or bool(
            root and root.exists() and is_read_only(root)
        )

    def _lake_on(self, location: Path | str) -> Lake:
        catalog = Catalog(location, self._clock)
        ownership = Ownership(catalog, self.storage, self.folder, goes_further)
        listeners = windows.follow_archive, withdrawals.follow_archive, published.follow_archive
        storage = OwnedStorage(self.storage, ownership)
        return Lake(catalog, storage, ownership, listeners, self._is_handed_out)

    def _is_handed_out(self) -> "sa.ColumnElement[bool]":
        from roadlake.herd.keeping import is_handed_out

        return is_handed_out(self.settings, self.layers, self.lake.catalog.now_ms())

    @cached_property
    def storage(self) -> Storage:
        """Whoever owns it. The project's own files are changed through `lake.storage`."""
        return open_storage(self.settings.storage, self.folder, self.settings.s3)


class Keeper:
    """Keeps a project's clients and compiled queries, for a loop that asks it again and again."""

    def __init__(self) -> None:
        self._kept: _Kept | None = None

    @contextmanager
    def open(
        self, folder: Path, anew: Callable[[], Project] | None = None, inputs: object = None
    ) -> Iterator[Project]:
        """The same project while its settings, its owner and the `inputs` of `anew` are the same.

        The catalog is closed after each use, so one that is put in its place is read at once.
        """
        inputs = folder, _settings_text(folder), dict(os.environ), inputs
        try:
            if not ((kept := self._kept) and kept.inputs == inputs and kept.is_current()):
                project = anew() if anew else Project(folder)
                self._kept = kept = _Kept(project, inputs, _owner_of(project), time.monotonic())
            with kept.project as project:
                yield project
        except Exception:
            self._kept = None
            raise


class _Kept(NamedTuple):
    project: Project
    inputs: object
    owner: str | None
    since_s: float

    def is_current(self) -> bool:
        with suppress(RoadlakeError):
            if time.monotonic() - self.since_s < _KEPT_S and _owner_of(self.project) == self.owner:
                return True
        self.project.__exit__()
        return False


def _settings_text(folder: Path) -> bytes | None:
    with suppress(OSError):  # Opening the project will say what is wrong.
        return (folder / FILE_NAME).read_bytes()
    return None


def _owner_of(project: Project) -> str | None:
    """It changes with a rebuild, a take-over and a move."""
    return project.unclaimed_lake.catalog.fact("owner")
