"""What a project's Dagster instance keeps on disk."""

import shutil
from datetime import timedelta

import dagster as dg

from platform_defs.event_packing import unpack
from platform_defs.instance import dagster_home, open_instance
from platform_defs.pruning import prune_runs
from tests.support.processes import wait_for

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dg.asset
def counted(context: dg.AssetExecutionContext) -> None:
    context.log.info("Counted.")


def run_on(instance):
    tags = {"roadlake/work": "count"}
    return dg.materialize([counted], QUIET, instance, tags=tags).run_id


def messages(instance, run):
    return [entry.user_message for entry in instance.all_logs(run)]


def test_runs_that_have_a_file_each_are_read_whole_beside_new_ones_until_they_are_pruned(
    new_project,
):
    (home := dagster_home(project := new_project())).mkdir(parents=True)
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(home)) as plain:
        old = run_on(plain)
        logged = plain.all_logs(old)

    with open_instance(project) as instance:
        new = run_on(instance)

        assert instance.all_logs(old) == logged
        assert len(messages(instance, new)) == len(logged)
        assert "Counted." in messages(instance, new)
        filled = instance.fetch_materializations(counted.key, limit=9).records
        assert [record.run_id for record in filled] == [new, old]
        assert [path.stem for path in home.glob("history/runs/*-*.db")] == [old]
        assert [path.name for path in home.glob("storage/*")] == [old]

        assert prune_runs(instance, keep=timedelta(seconds=-5)) == 1

        assert instance.all_logs(old) == []
        assert [*home.rglob(f"{old}*")] == []


def test_the_ui_hears_of_a_runs_events_as_they_come(new_project):
    heard = []
    with open_instance(new_project()) as instance:
        run = instance.add_run(dg.DagsterRun("job"))
        instance.watch_event_logs(run.run_id, None, lambda entry, _: heard.append(entry.message))

        instance.report_engine_event("News.", run)

        assert wait_for(lambda: heard) == ["News."]


def test_a_folder_that_is_made_anew_is_not_mistaken_for_the_one_that_was_open(new_project):
    with open_instance(project := new_project()) as before:
        run_on(before)
        shutil.rmtree(dagster_home(project))

        with open_instance(project) as after:
            assert after.get_runs() == []
            assert [run_on(after)] == [run.run_id for run in after.get_runs()]


def test_an_event_that_was_stored_compressed_can_still_be_read():
    stored = bytes.fromhex("78bb8416b1a32394a311aea9050041250e06")

    assert unpack(stored) == '{"__class__": "EventLogEntry", "level": 10}'
