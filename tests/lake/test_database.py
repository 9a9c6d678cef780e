from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import roadlake
from roadlake.errors import ServiceError, SettingsError
from roadlake.lake.catalog.database import Catalog, get_fact, set_fact
from roadlake.lake.catalog.migrations import VERSION_TABLE
from roadlake.lake.catalog.schema import facts, metadata
from tests.support.processes import free_port


def test_the_migrations_give_the_schema(new_project, each_catalog):
    for schema in Path(roadlake.__file__).parent.glob("*/schema.py"):
        import_module(f"roadlake.{schema.parent.name}.schema")

    with new_project(**each_catalog).lake.catalog.read() as tx:
        context = MigrationContext.configure(tx, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
        for table in metadata.sorted_tables:
            key = sa.inspect(tx).get_pk_constraint(table.name)["constrained_columns"]
            assert key == table.primary_key.columns.keys()


def test_a_catalog_of_a_newer_release_is_refused(new_project, each_catalog):
    project = new_project(**each_catalog)
    with project.lake.catalog.write() as tx:
        tx.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))

    with pytest.raises(SettingsError, match="newer roadlake"):
        _ = new_project(project.folder, **each_catalog).lake


def test_writers_take_turns(new_project, each_catalog):
    catalog = new_project(**each_catalog).lake.catalog

    def count_one(_):
        with catalog.write() as tx:
            set_fact(tx, "count", str(int(get_fact(tx, "count") or 0) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_one, range(40)))

    with catalog.read() as tx:
        assert get_fact(tx, "count") == "40"


def test_catalogs_share_compiled_statements_and_no_values(new_project, each_catalog):
    catalogs = [new_project(**settings).lake.catalog for settings in ({}, each_catalog, {})]
    for number, catalog in enumerate(catalogs):
        with catalog.write() as tx:
            set_fact(tx, f"name {number}", str(number))

    found, compiled = [], set()
    for number, catalog in enumerate(catalogs):
        with catalog.read() as tx:
            result = tx.execute(sa.select(facts.c.value).filter_by(name=f"name {number}"))
            compiled.add(result.context.compiled)
            found += result.scalars()

    assert found == ["0", "1", "2"] and len(compiled) == 1 + bool(each_catalog)


def test_an_unreachable_catalog_is_named_without_its_password():
    with pytest.raises(ServiceError, match=r"127\.0\.0\.1") as error:
        Catalog(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/fleet?password=hunter2")

    assert "hunter2" not in str(error.value)


def test_a_catalog_and_a_storage_that_do_not_belong_together_are_refused(new_project):
    (lake := new_project().lake).ownership.claim()
    storage = lake.storage.uri("x").removesuffix("/x")

    with pytest.raises(SettingsError, match="belongs to another catalog"):
        _ = new_project(storage=storage).lake
