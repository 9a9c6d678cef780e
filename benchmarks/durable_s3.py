"""moto's S3 server, which keeps files in memory, with a journal so that they outlive a kill.

Multipart uploads are not kept.
"""

import json
import logging
import os
import sqlite3
import sys
import threading
from pathlib import Path

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request
from werkzeug.serving import run_simple
from werkzeug.test import Client

from roadlake.settings.storage import S3Settings
from roadlake.storage.choose import s3_client
from tests.support.processes import free_port


def start_s3(cluster, bucket):
    """Returns its URL. The environment gets fake credentials, so no client can reach AWS."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    url = f"http://127.0.0.1:{(port := free_port())}"
    os.environ.update(AWS_ACCESS_KEY_ID="fake", AWS_SECRET_ACCESS_KEY="fake", AWS_ENDPOINT_URL=url)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    cluster.start_server("s3", port, sys.executable, "-m", "benchmarks.durable_s3", port)
    s3_client(S3Settings(endpoint_url=url)).create_bucket(Bucket=bucket)
    return url


def main():
    moto = Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)
    journal = sqlite3.connect("journal.sqlite", isolation_level=None, check_same_thread=False)
    journal.execute("CREATE TABLE IF NOT EXISTS changes (request, body)")
    for request, body in journal.execute("SELECT * FROM changes ORDER BY rowid"):
        moto.open(**json.loads(request), data=body)
    turn = threading.Lock()

    @Request.application
    def serve(incoming):
        request = {"method": incoming.method, "headers": dict(incoming.headers)}
        request |= {"base_url": incoming.host_url, "path": incoming.environ["RAW_URI"]}
        body = incoming.get_data()
        with turn:
            if incoming.method not in ("GET", "HEAD"):
                journal.execute("INSERT INTO changes VALUES (?, ?)", [json.dumps(request), body])
            return moto.open(**request, data=body, buffered=True)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    run_simple("127.0.0.1", int(sys.argv[1]), serve, threaded=True)


if __name__ == "__main__":
    main()
