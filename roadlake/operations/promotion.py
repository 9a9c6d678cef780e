"""Compare a new base map's results with the active one's, switch to it, and switch back."""

from dataclasses import dataclass

from roadlake.errors import InputError
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations import publishing
from roadlake.project import Project
from roadlake.roads.base_maps import BaseMap
from roadlake.roads.comparison import Comparison, compare
from roadlake.roads.due import Due
from roadlake.roads.result_sets import ResultSet
from roadlake.roads.waiting import retry_now


@dataclass(frozen=True)
class Report:
    old: BaseMap
    new: BaseMap
    kilometres: dict[str, float]
    results: Comparison
    windows_missing: int

    def tables(self) -> list[list[list[str]]]:
        """For people: each table is a header and rows."""
        tables = [
            [["roads", "km"], *([name, f"{km:,.1f}"] for name, km in self.kilometres.items())]
        ]
        sides = [["", "old", "new"], ["map", self.old.name, self.new.name]]
        sides.append(["id", self.old.id, self.new.id])
        if self.results.old.fixes:
            scores = self.results.old, self.results.new
            sides.append(["fixes", *(f"{score.fixes:,}" for score in scores)])
            sides.append(["matched", *(f"{score.share_matched:.1%}" for score in scores)])
            sides.append(["km matched", *(f"{score.kilometres:,.1f}" for score in scores)])
            sides.append(["confidence", *(f"{score.confidence:.3f}" for score in scores)])
        if self.results.worse:
            places = (
                [p.name, str(p.way_id), f"{p.lon:.5f}, {p.lat:.5f}", f"{p.fixes_lost:,}"]
                for p in self.results.worse
            )
            tables.append([["got worse", "old way", "lon, lat", "fixes lost"], *places])
        return [sides, *tables]


def pair_to_compare(project: Project, names: list[str]) -> tuple[BaseMap, BaseMap]:
    """Left out, the new map is the newest, and the old one the active map or its predecessor."""
    new = project.maps.find(names[-1] if names else None)
    if len(names) == 2:
        return project.maps.find(names[0]), new
    active, *others = project.result_sets.all()
    if not project.result_sets.of_map(new.id).active:
        return project.maps.find(active.map_id), new
    if not (others := [each for each in others if each.map_id != active.map_id]):
        raise InputError("The project has one map only. Add another: roadlake map add FILE")
    return project.maps.find(max(others, key=lambda each: each.activated_at).map_id), new


def report(project: Project, old: BaseMap, new: BaseMap) -> Report:
    sets = project.result_sets
    before = sets.require_active() if old.active else sets.of_map(old.id)
    after = sets.of_map(new.id)
    results = compare(project.lake, project.maps, before, after)
    kilometres = project.maps.diff(old.id, new.id).kilometres
    return Report(old, new, kilometres, results, Due(sets, "backlog").missing(after))


def successor(project: Project) -> ResultSet | None:
    """The set that may take over: that for new settings, or else that of the newest map."""
    sets, maps = project.result_sets, project.maps
    same, newest = (sets.of_map(each.id) for each in (maps.require_active(), maps.all()[-1]))
    if not sets.follows_settings():
        return None
    if not same.active:
        return same
    return None if newest.activated_at else newest


def review_version(project: Project) -> str:
    """Changes whenever `review` may have something else to say."""
    active, new = project.result_sets.require_active(), successor(project)
    # With the time, settings that go to and fro are compared each time.
    version = f"{active.id} since {active.activated_at}"
    if new is None:
        return version
    if Due(project.result_sets, "backlog").missing(new):
        return f"{version} to {new.id}, unfinished"
    how = "automatic" if project.settings.maps.auto_promote else "by hand"
    return f"{version} to {new.id}, {how}"


def review(project: Project) -> tuple[str, Report | None]:
    """Say whether the successor should take over, and let it if it may do so by itself."""
    old = project.maps.require_active()
    if (successor_set := successor(project)) is None:
        return f"{old.name} ({old.id}) is active. No other map or settings wait.", None
    new = project.maps.find(successor_set.map_id)
    found, name = report(project, old, new), "The new settings" if new.active else new.name
    if found.windows_missing:
        return f"{name}: {found.windows_missing:,} windows are yet to be matched.", found
    # With no id, the command takes the newest map, which may be one that was rolled back.
    verdict, command = found.results.verdict, f"roadlake map promote {new.id}"
    if found.results.fall:
        advice = f"Keep {old.name}. To switch all the same: {command} --force"
    elif project.settings.maps.auto_promote or new.active:
        promote(project, new)
        advice = "Promoted."
    elif found.results.is_worse:
        advice = f"Keep {old.name}. To switch all the same: {command}"
    else:
        advice = f"To switch: {command}"
    return f"{name}: {verdict}. {advice}", found


def promote(project: Project, base_map: BaseMap, force: bool = False) -> bool:
    """False if there was nothing to do. `force` overrides a sharp fall, never missing windows."""
    project.result_sets.follow_settings()
    old, new = project.result_sets.require_active(), project.result_sets.of_map(base_map.id)
    if new.active:
        return False
    _catch_up(project, new)
    if not force and (fall := compare(project.lake, project.maps, old, new).fall):
        is_same_map = old.map_id == new.map_id
        cause = "check `matching`" if is_same_map else "it may be clipped, or of another area"
        raise InputError(
            f"{base_map.name} {fall}: {cause}.\n"
            f"Nothing was changed. See `roadlake map diff {base_map.id}`; to switch all the same, "
            "add --force."
        )
    _switch(project, new)
    return True


def rollback(project: Project) -> BaseMap:
    """Switch to the map that was active before this one."""
    project.result_sets.require_active()
    project.result_sets.follow_settings()
    active, *others = project.result_sets.all()
    earlier = [each for each in others if each.activated_at and each.map_id != active.map_id]
    if not earlier:
        raise InputError(
            "No other map of the project was ever active, so none can be gone back to."
        )
    previous = project.result_sets.of_map(max(earlier, key=lambda each: each.activated_at).map_id)
    _catch_up(project, previous)
    _switch(project, previous)
    return project.maps.require_active()


def remove(project: Project, base_map: BaseMap) -> None:
    project.maps.remove(base_map)
    publishing.point_at_active(project)
    take_snapshot(project.lake)
    project.loads.tidy()


def _catch_up(project: Project, result_set: ResultSet) -> None:
    """Do the few windows that live or late data made due, and refuse if history is missing."""
    if missing := Due(project.result_sets, "backlog").missing(result_set):
        raise InputError(
            f"{missing:,} windows are yet to be matched on the map {result_set.map_id}.\n"
            "Nothing was changed. Run `roadlake rematch`, or wait for `roadlake up` to finish them."
        )
    retry_now(project.result_sets)
    project.pipeline.catch_up()


def _switch(project: Project, result_set: ResultSet) -> None:
    publishing.prepare_switch(project, result_set)
    project.result_sets.activate(result_set)
    project.result_sets.follow_settings()
    publishing.point_at_active(project)
    project.pipeline.run("loaded")
    project.loads.tidy()
    take_snapshot(project.lake)
