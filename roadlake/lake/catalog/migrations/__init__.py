"""Bring a catalog's schema up to date. Revisions are numbered, and only ever added."""

from functools import cache
from pathlib import Path

import sqlalchemy as sa

from roadlake.errors import SettingsError

VERSION_TABLE = "roadlake_schema_version"

_FOLDER = Path(__file__).parent


def is_current(tx: sa.Connection, place: str) -> bool:
    if not sa.inspect(tx).has_table(VERSION_TABLE):
        return False
    stored = tx.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    newest = max(script.name[:4] for script in _FOLDER.glob("versions/0*.py"))
    if stored > newest:
        raise SettingsError(
            f"The catalog at {place} was written by a newer roadlake (schema {stored}; this one "
            f"knows {newest}). Nothing was changed. Upgrade roadlake."
        )
    return bool(stored == newest)


def upgrade(tx: sa.Connection, revision: str = "head") -> None:
    # Alembic is slow to import and rarely needed.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": tx})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, revision)


@cache
def all_tables() -> list[sa.Table]:
    """Those of every package, whether or not this process has imported it."""
    found = sa.MetaData()
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as tx:
        upgrade(tx)
        found.reflect(tx, only=lambda name, _: name != VERSION_TABLE)
    return found.sorted_tables
