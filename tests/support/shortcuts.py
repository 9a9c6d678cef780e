"""Work that would give the same result thousands of times is done once in the tests' process."""

import gc
from functools import cache

import pytest
import sqlalchemy as sa
from alembic import util

from roadlake.lake.catalog import migrations

_upgrade, _load_script = migrations.upgrade, util.load_python_file
_load_script_once = cache(_load_script)


def _upgrade_or_copy(tx, revision="head"):
    """A catalog that holds anything, or is in PostgreSQL, goes through Alembic."""
    if tx.dialect.name != "sqlite" or revision != "head" or sa.inspect(tx).get_table_names():
        _upgrade(tx, revision)
    else:
        for statement in _new_catalog():
            tx.exec_driver_sql(statement)


@cache
def _new_catalog():
    def statements():
        with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as tx:
            _upgrade(tx)
            return list(tx.connection.iterdump())[1:-1]  # Without BEGIN and COMMIT.

    first = statements()
    assert first == statements(), "new catalogs differ, so none may be copied"
    return first


def _load_revisions_once(folder, name):
    """Dagster reads all its migrations for each run. `env.py` does its work by being loaded."""
    return (_load_script if name == "env.py" else _load_script_once)(folder, name)


@pytest.fixture(scope="session", autouse=True)
def _shortcuts():
    gc.freeze()  # All the test modules, which the collector need not search.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(migrations, "upgrade", _upgrade_or_copy)
        patch.setattr(util, "load_python_file", _load_revisions_once)
        yield
