import traceback
from urllib.parse import urlsplit

import psycopg
import pytest

from roadlake.errors import ServiceError, SettingsError
from roadlake.roads.postgis.database import PostgisDatabase, check_database
from tests.support.processes import free_port


def identity(url, project_id="project"):
    with PostgisDatabase(url, project_id) as db:
        return db.identity


def database_of(url):
    return urlsplit(url).path[1:]


def follow_advice(server, url, action, error=ServiceError):
    """Fail, then run the statement that the message ends with."""
    with pytest.raises(error) as failure:
        action(url)
    server.as_admin(str(failure.value).rpartition(": ")[2], database_of(url))
    return str(failure.value)


def as_guest(server, url):
    """The same database, as a user who owns nothing in it."""
    return server.new_database().rpartition("/")[0] + "/" + database_of(url)


@pytest.mark.parametrize("action", [identity, check_database])
def test_the_advice_about_missing_permissions_works(postgres_server, postgis_url, action):
    guest = as_guest(postgres_server, postgis_url)
    postgres_server.as_admin("DROP EXTENSION postgis", database_of(guest))

    assert "CREATE EXTENSION postgis" in follow_advice(postgres_server, guest, action)
    assert "CREATE SCHEMA roadlake" in follow_advice(postgres_server, guest, action)
    action(guest)


def test_a_schema_made_for_someone_else_needs_a_grant(postgres_server, postgis_url):
    postgres_server.as_admin("CREATE SCHEMA roadlake", database_of(postgis_url))

    assert "GRANT USAGE, CREATE" in follow_advice(postgres_server, postgis_url, identity)
    assert identity(postgis_url)


def test_the_check_notices_a_user_who_could_not_load(postgres_server, postgis_url):
    identity(postgis_url)
    guest = as_guest(postgres_server, postgis_url)
    with pytest.raises(ServiceError, match="permission denied for schema roadlake"):
        check_database(guest)
    postgres_server.as_admin(
        "GRANT ALL ON SCHEMA roadlake TO public; "
        "GRANT ALL ON ALL TABLES IN SCHEMA roadlake TO public",
        database_of(guest),
    )

    assert "belong to" in follow_advice(postgres_server, guest, check_database)
    check_database(guest)


def test_the_check_notices_a_read_only_database(postgis_url):
    identity(postgis_url)
    with pytest.raises(ServiceError, match="read-only"):
        check_database(f"{postgis_url}?options=-c%20default_transaction_read_only%3Don")


def test_the_check_changes_nothing_and_first_use_adds_the_extension(postgres_server, postgis_url):
    name = database_of(postgis_url)
    postgres_server.as_admin("DROP EXTENSION postgis", name)
    made = "SELECT to_regnamespace('roadlake') IS NOT NULL, to_regtype('geometry') IS NOT NULL"

    check_database(postgres_server.admin_url(name))
    assert postgres_server.as_admin(made, name) == [(False, False)]
    identity(postgres_server.admin_url(name))
    assert postgres_server.as_admin(made, name) == [(True, True)]


def test_the_extension_may_live_off_the_search_path(postgis_url):
    assert identity(f"{postgis_url}?options=-c%20search_path%3Delsewhere")


def test_another_project_is_refused_until_the_schema_is_dropped(postgres_server, postgis_url):
    first = identity(postgis_url)
    assert identity(postgis_url) == first

    follow_advice(postgres_server, postgis_url, lambda url: identity(url, "other"), SettingsError)

    assert identity(postgis_url, "other") != first


def test_a_schema_from_a_later_release_is_left_alone(postgis_url):
    identity(postgis_url)
    with psycopg.connect(postgis_url) as connection:
        connection.execute("UPDATE roadlake.state SET version = 99")
    with pytest.raises(ServiceError, match="Upgrade roadlake"):
        identity(postgis_url)


def test_a_database_that_cannot_hold_every_name_is_refused(postgres_server):
    postgres_server.as_admin("CREATE DATABASE western ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(ServiceError, match="LATIN1"):
        identity(postgres_server.admin_url("western"))


def test_a_lost_connection_is_a_service_error(postgres_server, postgis_url):
    with PostgisDatabase(postgis_url, "project") as db:
        postgres_server.as_admin(f"DROP DATABASE {database_of(postgis_url)} WITH (FORCE)")
        for _ in range(2):
            with pytest.raises(ServiceError, match="run again"):
                db.counters("set", [0])


@pytest.mark.parametrize(
    ("url", "error", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{open}/db", ServiceError, "authentication failed"),
        ("postgresql://me@127.0.0.1:{open}/db?password=hunter2", ServiceError, "authentication"),
        ("postgresql://me:hunter2@127.0.0.1:{closed}/db", ServiceError, "refused"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{closed}/db", SettingsError, "%25"),
        ("postgresql://me:a@hunter2@db:{closed}?hostaddr=127.0.0.1", SettingsError, "%40"),
        ("postgresql://me:{closed}/hunter2@db?hostaddr=127.0.0.1", SettingsError, "%2F"),
        ("mysql://me:hunter2@127.0.0.1:{closed}/db", SettingsError, "postgresql://"),
    ],
)
def test_a_failed_connection_names_the_cause_but_no_password(postgres_server, url, error, cause):
    url = url.format(open=postgres_server.port, closed=free_port())
    with pytest.raises(error, match=cause) as failure:
        check_database(url)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))
