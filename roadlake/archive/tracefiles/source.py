"""Make fixes of a table's rows, whether it lies in a file or in memory."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain

from roadlake.archive.tracefiles.absurd import check_first_rows
from roadlake.archive.tracefiles.chunks import Chunk, FileFault
from roadlake.archive.tracefiles.layout import Layout
from roadlake.archive.tracefiles.options import ReadOptions
from roadlake.archive.tracefiles.rows import FileRows, rows_of
from roadlake.archive.tracefiles.trips import points_in
from roadlake.errors import InputError


class TraceSource(ABC):
    """A fault of the whole table raises `InputError`, possibly after some batches."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    def columns(self, options: ReadOptions) -> dict[str, str]:
        """The header taken for each field. It is empty for a table without rows."""
        with self._explained(options), closing(self._chunks(options)) as chunks:
            first = next(chunks, None)
            return self._layout(first, options).columns if first else {}

    def batches(self, options: ReadOptions) -> Iterator[FileRows]:
        with self._explained(options), closing(self._chunks(options)) as chunks:
            if not (first := next(chunks, None)):
                return
            layout, found = self._layout(first, options), chain([first], chunks)
            if options.interval:
                found = chain.from_iterable(points_in(chunk, layout) for chunk in found)
            for number, chunk in enumerate(chunk for chunk in found if len(chunk.numbers)):
                rows = rows_of(chunk, layout, is_first=not number)
                if not number and not options.force:
                    check_first_rows(rows, self.name)
                yield rows

    def problem(self, rows: FileRows, place: int) -> str:
        """Where one of `FileRows.problems` is, and what."""
        where = self._place(rows.row_number(place), rows.layout.options)
        return f"{where}: {rows.problems[place]}"

    @abstractmethod
    def _chunks(self, options: ReadOptions) -> Generator[Chunk, None, None]: ...

    @abstractmethod
    def _layout(self, sample: Chunk, options: ReadOptions) -> Layout: ...

    @abstractmethod
    def _place(self, number: int, options: ReadOptions) -> str: ...

    @contextmanager
    def _explained(self, options: ReadOptions | None = None) -> Iterator[None]:
        try:
            yield
        except FileFault as fault:
            place = self._place(fault.number, options) if fault.number and options else self.name
            raise InputError(f"{place}: {fault}") from fault
