"""Compare a new base map's results with the active one's, switch to it, and switch back."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from roadlake.base.clock import Period
from roadlake.errors import InputError, RoadlakeError
from roadlake.lake.snapshots import take_snapshot
from roadlake.operations import publishing
from roadlake.project import Project
from roadlake.roads.base_maps import BaseMap
from roadlake.roads.comparison import Comparison, compare
from roadlake.roads.due import Due
from roadlake.roads.lineups import ResultSet, spans_of
from roadlake.roads.waiting import retry_now

#: For each profile, the project as it sees it and the sets that are to serve.
_Lineups = list[tuple[Project, list[ResultSet]]]
# These get the new map's distances with the switch, and earlier ones from the next runs.
_DAYS_OF_TRIPS = 7


@dataclass(frozen=True)
class PromotionReport:
    old: BaseMap
    new: BaseMap
    kilometres: dict[str, float]
    results: Comparison
    #: Of all profiles.
    windows_missing: int
    #: `results` are the cars'.
    other_profiles: dict[str, Comparison]

    def tables(self) -> list[list[list[str]]]:
        """For people: each table is a header and rows."""
        tables = [
            [["roads", "km"], *([name, f"{km:,.1f}"] for name, km in self.kilometres.items())]
        ]
        sides = [["", "old", "new"], ["map", self.old.name, self.new.name]]
        sides.append(["id", self.old.id, self.new.id])
        if self.new.from_day:
            sides.append(["from", self.old.from_day or "", self.new.from_day])
        others = {f"{profile}: ": each for profile, each in self.other_profiles.items()}
        for whose, each in ({"": self.results} | others).items():
            if each.old.fixes:
                scores = each.old, each.new
                sides.append([f"{whose}fixes", *(f"{s.fixes:,}" for s in scores)])
                sides.append([f"{whose}matched", *(f"{s.share_matched:.1%}" for s in scores)])
                sides.append([f"{whose}km matched", *(f"{s.kilometres:,.1f}" for s in scores)])
                sides.append([f"{whose}confidence", *(f"{s.confidence:.3f}" for s in scores)])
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


def report(project: Project, old: BaseMap, new: BaseMap) -> PromotionReport:
    compared: dict[str, Comparison] = {}
    for view in _begun(project):
        sets = view.result_sets
        before = sets.require_active() if old.active else sets.of_map(old.id)
        after = sets.of_map(new.id)
        both_have = Period(max(before.serves_from, after.serves_from))
        compared[view.profile] = compare(project.lake, view.maps, before, after, both_have)
    kilometres = project.maps.diff(old.id, new.id).kilometres
    return PromotionReport(
        old, new, kilometres, compared.pop("car"), _missing(project, new), compared
    )


def successor(project: Project) -> BaseMap | None:
    """The map that may take over: the active one with new settings, or else the newest.

    Maps with a date take their turns in the order of time.
    """
    active, maps = project.maps.require_active(), project.maps.all()
    newest = maps[-1]
    if newest.from_day and newest != active:
        later = (
            m for m in maps[maps.index(active) :] if (m.from_day or "") > (active.from_day or "")
        )
        untried = (m for m in later if not project.result_sets.of_map(m.id).activated_at)
        newest = min(untried, key=lambda each: str(each.from_day), default=newest)
    if not all(view.result_sets.follows_settings() for view in project.by_profile()):
        return None
    if not _is_in_force(_lineups(project, active.id)):
        return active
    first = project.result_sets.of_map(newest.id)
    return None if first.activated_at or _lies_ahead(project, first) else newest


def review_version(project: Project) -> str:
    """Changes whenever `review` may have something else to say."""
    active, new = project.result_sets.require_active(), successor(project)
    # With the time, settings that go to and fro are compared each time.
    version = f"{active.id} since {active.activated_at}"
    if new is None:
        return version
    heirs = " ".join(lineup[-1].id for _, lineup in _lineups(project, new.id))
    if _missing(project, new):
        return f"{version} to {heirs}, unfinished"
    how = "automatic" if project.settings.maps.auto_promote else "by hand"
    return f"{version} to {heirs}, {how}"


def review(project: Project) -> tuple[str, PromotionReport | None]:
    """Say whether the successor should take over, and let it if it may do so by itself."""
    old = project.maps.require_active()
    if (new := successor(project)) is None:
        return f"{old.name} ({old.id}) is active. No other map or settings wait.", None
    found, name = report(project, old, new), "The new settings" if new.active else new.name
    if found.windows_missing:
        return f"{name}: {found.windows_missing:,} windows are yet to be matched.", found
    results = [found.results, *found.other_profiles.values()]
    # With no id, the command takes the newest map, which may be one that was rolled back.
    verdict, command = max(results, key=_weight).verdict, f"roadlake map promote {new.id}"
    if fall := next(_falls(_lineups(project, new.id)), None):
        verdict = f"much worse; it {fall}"
        advice = f"Keep {old.name}. To switch all the same: {command} --force"
    elif project.settings.maps.auto_promote or new.active:
        promote(project, new)
        advice = "Promoted."
    elif any(each.is_worse for each in results):
        advice = f"Keep {old.name}. To switch all the same: {command}"
    else:
        advice = f"To switch: {command}"
    return f"{name}: {verdict}. {advice}", found


def promote(project: Project, base_map: BaseMap, force: bool = False) -> bool:
    """False if there was nothing to do. `force` overrides a sharp fall, never missing windows."""
    follow_settings(project)
    if _is_in_force(lineups := _lineups(project, base_map.id)):
        return False
    if _lies_ahead(project, project.result_sets.of_map(base_map.id)):
        raise InputError(
            f"{base_map.name} takes effect on {base_map.from_day}.\nNothing was changed. Promote "
            "it from that day on, or set `maps.auto_promote`, and `roadlake up` will."
        )
    if not force:
        _refuse_to_drop_results(project, base_map)
    lineups = _catch_up(lineups)
    if not force and (fall := next(_falls(lineups), None)):
        cause = "check `matching`" if base_map.active else "it may be clipped, or of another area"
        raise InputError(
            f"{base_map.name} {fall}: {cause}.\n"
            f"Nothing was changed. See `roadlake map diff {base_map.id}`; to switch all the same, "
            "add --force."
        )
    _switch(project, lineups)
    return True


def rollback(project: Project) -> BaseMap:
    """Switch to the map that was active before this one, and to those of its earlier days."""
    project.result_sets.require_active()
    follow_settings(project)
    active, *others = project.result_sets.all()
    earlier = [each for each in others if each.activated_at and each.map_id != active.map_id]
    if not earlier:
        raise InputError(
            "No other map of the project was ever active, so none can be gone back to."
        )
    previous = max(earlier, key=lambda each: each.activated_at).map_id
    _refuse_to_drop_results(project, project.maps.require_active())
    _switch(project, _catch_up(_lineups(project, previous, as_before=True)))
    return project.maps.require_active()


def remove(project: Project, base_map: BaseMap) -> None:
    project.maps.remove(base_map)
    for view in project.by_profile():
        publishing.point_at_active(view)
    take_snapshot(project.lake)
    project.loads.tidy()


def follow_settings(project: Project) -> None:
    for view in project.by_profile():
        view.result_sets.follow_settings()


def left_without_layers(project: Project) -> list[str]:
    """The profiles that have results, which the next switch would end."""
    return [
        view.profile
        for view in project.by_profile()
        if not (sets := view.result_sets).has_layers
        and any(sets.newest_measured(each) for each, _ in sets.serving() if each.layers)
    ]


def _refuse_to_drop_results(project: Project, base_map: BaseMap) -> None:
    for profile in left_without_layers(project):
        raise InputError(
            f"No layer has the profile {profile} any more, so a switch would end its results.\n"
            "Nothing was changed. Put the layer back, or let them go: "
            f"roadlake map promote {base_map.id} --force"
        )


def _begun(project: Project) -> list[Project]:
    """Without a profile whose sets the next run has yet to begin."""
    maps = {each.id for each in project.maps.all()}
    return [v for v in project.by_profile() if maps <= {s.map_id for s in v.result_sets.all()}]


def _lineups(project: Project, map_id: str, as_before: bool = False) -> _Lineups:
    return [(view, view.result_sets.lineup_for(map_id, as_before)) for view in _begun(project)]


def _is_in_force(lineups: _Lineups) -> bool:
    return all(ours[-1].active and all(each.serves for each in ours) for _, ours in lineups)


def _lies_ahead(project: Project, result_set: ResultSet) -> bool:
    return result_set.serves_from > project.lake.catalog.now_ms()


def _weight(comparison: Comparison) -> tuple[bool, int]:
    return comparison.is_worse, comparison.old.fixes


def _missing(project: Project, base_map: BaseMap) -> int:
    lineups = _lineups(project, base_map.id)
    return sum(Due(v.result_sets, "backlog").missing(s) for v, ours in lineups for s in ours)


def _falls(lineups: _Lineups) -> Iterator[str]:
    """Each set is compared with those whose days it would take."""
    for view, lineup in lineups:
        whose = "" if view.profile == "car" else f", for the profile {view.profile}"
        for new, period in spans_of(lineup):
            for old, shared in view.result_sets.serving(period):
                if old.id != new.id and (
                    fall := compare(view.lake, view.maps, old, new, shared).fall
                ):
                    yield fall + whose


def _catch_up(lineups: _Lineups) -> _Lineups:
    """Do the few windows that live or late data made due, and refuse if history is missing."""
    resumed = [
        (view, [view.result_sets.resume(each, period.end) for each, period in spans_of(lineup)])
        for view, lineup in lineups
    ]
    for view, lineup in resumed:
        for each in lineup:
            if missing := Due(view.result_sets, "backlog").missing(each):
                raise InputError(
                    f"{missing:,} windows are yet to be matched on the map {each.map_id}.\nNothing "
                    "was changed. Run `roadlake rematch`, or wait for `roadlake up` to finish them."
                )
    for view, _ in resumed:
        retry_now(view.result_sets)
        view.pipeline.catch_up()
    return resumed


def _switch(project: Project, lineups: _Lineups) -> None:
    for view, lineup in lineups:
        if view.result_sets.has_layers:
            publishing.prepare_switch(view, lineup[-1])
    project.result_sets.activate(*(each for _, lineup in lineups for each in lineup))
    for view, _ in lineups:
        view.result_sets.follow_settings()
        publishing.point_at_active(view)
        view.pipeline.run("loaded")
        view.loads.tidy()
    take_snapshot(project.lake)
    for view, lineup in lineups:
        oldest = view.result_sets.oldest_of_newest_days(lineup[-1], _DAYS_OF_TRIPS)
        with suppress(RoadlakeError):  # They stay due, and their run says what is wrong.
            view.pipeline.trips.run(Period(oldest))
            view.pipeline.load_trips()
    with suppress(RoadlakeError):  # `status` says so, and a run tries again.
        project.tables.follow_at_once()
