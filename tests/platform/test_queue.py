"""The workers' Celery settings, against a real Redis."""

import json
import sys
from datetime import UTC, datetime, timedelta

import redis
from celery import Celery
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_execute_job_task

from platform_defs.sensors.dead_runs import SILENCE_AT_START_S
from platform_defs.shared_instance import CELERY
from tests.support.cluster import running_cluster

WORKER = """
import pathlib, sys, time
from celery import Celery

app = Celery(broker=sys.argv[1], config_source={settings!r})

@app.task(name="run")
def run(name):
    with open("started", "a") as started:
        print(name, file=started)
    while not pathlib.Path("../finish").exists():
        time.sleep(0.1)

app.worker_main(["worker", "--concurrency=1", "--without-gossip", "--without-mingle"])
"""


def test_a_run_expires_in_the_queue_when_it_is_given_up(tmp_path):
    with running_cluster(tmp_path) as cluster:
        app = make_app({"broker": (url := cluster.start_redis()), "config_source": CELERY})
        create_execute_job_task(app).si(execute_job_args_packed={}).apply_async(queue="runs")
        with redis.Redis.from_url(url) as queue:
            (message,) = queue.lrange(*queue.keys("runs*"), 0, -1)

    expires = datetime.fromisoformat(json.loads(message)["headers"]["expires"])
    assert expires <= datetime.now(UTC) + timedelta(seconds=SILENCE_AT_START_S)


def test_a_long_run_is_delivered_once_and_a_busy_worker_takes_no_other(tmp_path):
    def started(worker):
        path = tmp_path / worker / "started"
        return path.read_text().split() if path.exists() else []

    with running_cluster(tmp_path) as cluster, Celery(broker=(url := cluster.start_redis())) as app:
        command = sys.executable, "-c", WORKER.format(settings=CELERY), url
        for name in ("long", "next"):
            app.send_task("run", [name])
        cluster.start("busy", *command).wait_for(lambda: started("busy"), "the long run")
        # Redis's transport notes when it handed each message out. Make that long ago.
        with redis.Redis.from_url(url) as queue:
            for message in queue.zrange("unacked_index", 0, -1):
                queue.zadd("unacked_index", {message: 1})
            queue.delete("unacked_mutex")

        other = cluster.start("other", *command)
        other.wait_for(lambda: started("other"), "a run on the other worker")
        assert (started("busy"), started("other")) == (["long"], ["next"])

        (tmp_path / "finish").touch()
        app.send_task("run", ["last"])
        other.wait_for(lambda: "last" in started("busy") + started("other"), "the last run")
        assert sorted(started("busy") + started("other")) == ["last", "long", "next"]
