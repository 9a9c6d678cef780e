"""One set of columns for files whose schemas differ."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from roadlake.base.stored_columns import (
    UNKNOWN,
    children_of,
    family_of,
    id_of,
    stored_field,
    stored_schema,
    with_children,
)
from roadlake.errors import SettingsError

# Iceberg has columns of its own by these names.
_RENAMED = {"_partition": "_kafka_partition"} | {
    name: f"{name}_"
    for name in (
        "_file",
        "_pos",
        "_deleted",
        "_spec_id",
        "_row_id",
        "_last_updated_sequence_number",
    )
}


@dataclass
class Columns:
    """A field has one column for each family of types that it has had, but for two cases.

    One that has had no value gives way to any other. And whole numbers join floating ones,
    unless they are `exact`: too large for that.
    """

    exact: Collection[int] = ()
    schema: pa.Schema = field(init=False)
    #: The id of each column of whole numbers that has joined another, and the id of that one.
    widened: dict[int, int] = field(default_factory=dict)
    _ids: set[int] = field(default_factory=set)

    @classmethod
    def of(
        cls, shapes: Iterable[pa.Schema], labels: Iterable[str], exact: Collection[int] = ()
    ) -> "Columns":
        columns = cls(exact)
        stored = [each for shape in shapes for each in stored_schema(shape)]
        stored.sort(key=lambda each: each.name.startswith("_"))
        stored += map(label_field, labels)
        columns.schema = pa.schema(columns._siblings(stored, _RENAMED))
        return columns

    def narrow_ids(self, shape: pa.Schema) -> set[int]:
        return _ids_in(stored_schema(shape)) & self.widened.keys()

    def widen(self, shape: pa.Schema, narrow_id: int) -> pa.Schema:
        """The shape with floating numbers in that column."""

        def widened(own: pa.Field, stored: pa.Field) -> pa.Field:
            if id_of(stored) == narrow_id:
                return own.with_type(_floating(own.type))
            children = list(map(widened, children_of(own.type), children_of(stored.type)))
            return own.with_type(with_children(own.type, children)) if children else own

        return pa.schema(map(widened, shape, stored_schema(shape)), shape.metadata)

    def _siblings(self, fields: list[pa.Field], renamed: dict[str, str]) -> list[pa.Field]:
        by_name: dict[str, dict[str, list[pa.Field]]] = defaultdict(lambda: defaultdict(list))
        for each in fields:
            by_name[each.name][family_of(each)].append(each)
        columns, taken = [], set()
        for name, families in by_name.items():
            kept = self._kept(families)
            for family, column in kept.items():
                # None keeps the plain name, or a query would silently miss the others' rows.
                shown = renamed.get(name, name) if len(kept) == 1 else _suffixed(name, family)
                while shown.casefold() in taken or (shown != name and shown in by_name):
                    shown += "_"
                taken.add(shown.casefold())
                columns.append(column.with_name(shown))
        return columns

    def _kept(self, families: dict[str, list[pa.Field]]) -> dict[str, pa.Field]:
        known = sorted(f for f in families if UNKNOWN not in f) or [max(families, key=len)]
        kept = {family: self._united(families[family]) for family in known}
        for family in known:
            wide, narrow_id = family.removesuffix("long") + "double", id_of(kept[family])
            if family.endswith("long") and wide in kept and narrow_id not in self.exact:
                del kept[family]
                self.widened[narrow_id] = id_of(kept[wide])
                kept[wide] = kept[wide].with_type(_floating(kept[wide].type))
        return kept

    def _united(self, alike: list[pa.Field]) -> pa.Field:
        """Of fields with the same path and family."""
        first = alike[0]
        if id_of(first) in self._ids:
            raise SettingsError(
                f"The field {first.name} happens to have the same column id as another one, so its "
                "layer can be no table. Nothing is lost, and `roadlake query` reads it."
            )
        self._ids.add(id_of(first))
        if pa.types.is_struct(first.type):
            children = [child for each in alike for child in each.type]
            return first.with_type(pa.struct(self._siblings(children, {})))
        if pa.types.is_nested(first.type):
            places = zip(*(children_of(each.type) for each in alike), strict=True)
            children = [self._united(list(each)) for each in places]
            return first.with_type(with_children(first.type, children))
        is_number = family_of(first) in ("long", "double")
        return max(alike, key=lambda each: each.type.bit_width) if is_number else first


def label_field(name: str) -> pa.Field:
    return stored_field(pa.field(name, pa.string()))


def _suffixed(name: str, family: str) -> str:
    return f"{name}_{family.replace('(', '_').replace(', ', '_').removesuffix(')')}"


def _floating(kind: pa.DataType) -> pa.DataType:
    """The numbers, at the end of lists and maps."""
    if not kind.num_fields:
        return pa.float64()
    *key, last = children_of(kind)
    return with_children(kind, [*key, last.with_type(_floating(last.type))])


def _ids_in(fields: Iterable[pa.Field]) -> set[int]:
    return {n for each in fields for n in (id_of(each), *_ids_in(children_of(each.type)))}
