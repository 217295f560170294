"""Builds one case: every operation goes both to an official writer and to an in-memory model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrowio import write_arrow
from .compare import difference
from .oracles import NAMES, Oracle, OracleError
from .survey import encoding_names, survey

# (writer, file version). The 2.2 that pylance writes is a draft that newer readers reject.
TARGETS = [("pylance", "2.0"), ("pylance", "2.1"), ("lancedb", "2.0"), ("lancedb", "2.1"), ("lancedb", "2.2")]
REFERENCE = "lancedb"
Entry = dict[str, Any]


def compute(function: str, *args: Any, **options: Any) -> Any:
    """Calls an Arrow kernel. pyarrow defines these at import time, where a type checker cannot see them."""
    return getattr(pc, function)(*args, **options)


class Mismatch(Exception):
    """The reference reader disagrees with the model."""


@dataclass(frozen=True)
class Where:
    """Selects the rows whose integer column is in [low, high) and a multiple of step."""

    low: int
    high: int
    step: int = 1
    column: str = "id"

    def sql(self) -> str:
        return f"{self.column} >= {self.low} AND {self.column} < {self.high} AND {self.column} % {self.step} = 0"

    def mask(self, rows: pa.Table) -> pa.Array:
        v = rows[self.column].to_numpy()
        return pa.array((v >= self.low) & (v < self.high) & (v % self.step == 0))


def start_oracles() -> dict[str, Oracle]:
    return {name: Oracle(name, timeout=60, quiet=True) for name in NAMES}


def write_index(out: Path, seed: int, entries: list[Entry]) -> None:
    (out / "index.json").write_text(json.dumps({"seed": seed, "cases": entries}, indent=1) + "\n")


class Case:
    """Operations that move rows need a unique integer column named id."""

    def __init__(self, folder: Path, oracles: dict[str, Oracle], writer: str, file_version: str) -> None:
        folder.mkdir(parents=True)
        self.folder, self.dataset = folder, folder / "data.lance"
        self.oracles, self.writer, self.file_version = oracles, writer, file_version
        self.expect = "read"
        self.keep_history = True
        self.rows = pa.table({})
        self.versions: dict[int, pa.Table] = {}
        self.tags: dict[str, int] = {}
        self.operations: list[str] = []
        self.writers: list[str] = []

    def _run(self, op: str, rows: pa.Table, data: pa.Table | None = None, moves: bool = False, **args: Any) -> None:
        version = self.oracles[self.writer].call(op, self.dataset, data, **args)
        if moves:
            # The writer is free to place rewritten rows anywhere: only their order comes from the reader.
            order = self.oracles[REFERENCE].dump(self.dataset)["id"]
            if sorted(order.to_pylist()) != sorted(rows["id"].to_pylist()):
                raise Mismatch(f"{self.folder.name}: {op} left the wrong set of rows")
            rows = rows.take(compute("index_in", order, value_set=rows["id"].combine_chunks()))
        self.rows = self.versions[version] = rows
        self.operations.append(op)
        self.writers.append(self.writer)

    def create(self, data: pa.Table, stored_as: pa.Table | None = None, **options: bool) -> None:
        self._run("create", data if stored_as is None else stored_as, data, file_version=self.file_version, **options)

    def append(self, data: pa.Table) -> None:
        self._run("append", pa.concat_tables([self.rows, data]), data)

    def append_pages(self, parts: list[pa.Table]) -> None:
        """Appends one fragment with a page per part (pylance only)."""
        self._run("append_paged", pa.concat_tables([self.rows, *parts]), pa.concat_tables(parts))

    def overwrite(self, data: pa.Table) -> None:
        self._run("overwrite", data, data)

    def delete(self, where: Where) -> None:
        self._run("delete", self.rows.filter(compute("invert", where.mask(self.rows))), where=where.sql())

    def update(self, where: Where, name: str, offset: int) -> None:
        """Sets an int64 column to id + offset."""
        column = compute("if_else", where.mask(self.rows), compute("add", self.rows["id"], offset), self.rows[name])
        self._run("update", self._with(name, column), moves=True, where=where.sql(), values={name: f"id + {offset}"})

    def upsert(self, data: pa.Table) -> None:
        kept = self.rows.filter(compute("invert", compute("is_in", self.rows["id"], value_set=data["id"].combine_chunks())))
        self._run("upsert", pa.concat_tables([kept, data]), data, moves=True, on="id")

    def patch(self, data: pa.Table) -> None:
        """Replaces some columns of existing rows, which rewrites those columns in place (pylance only)."""
        source = compute("index_in", self.rows["id"], value_set=data["id"].combine_chunks()).fill_null(-1).to_numpy()
        picks = np.where(source < 0, np.arange(len(source)), source + len(source))
        both = pa.concat_tables([self.rows.select(data.column_names), data]).take(picks)
        columns = [(both if name in data.column_names else self.rows)[name] for name in self.rows.column_names]
        self._run("patch", pa.table(columns, schema=self.rows.schema), data, moves=True, on="id")

    def add_column(self, name: str, factor: int) -> None:
        """Adds the int64 column id * factor."""
        rows = self.rows.append_column(name, compute("multiply", self.rows["id"], factor))
        self._run("add_column", rows, name=name, sql=f"id * {factor}")

    def add_null_column(self, name: str, t: pa.DataType) -> None:
        rows = self.rows.append_column(name, pa.nulls(len(self.rows), t))
        self._run("add_null_columns", rows, pa.schema({name: t}).empty_table())

    def drop_column(self, path: str) -> None:
        """Drops a column, or a struct's field given as column.field."""
        name, _, child = path.partition(".")
        rows = self._edit_struct(name, {child: None}) if child else self.rows.drop_columns(name)
        self._run("drop_column", rows, name=path)

    def rename_column(self, path: str, to: str) -> None:
        name, _, child = path.partition(".")
        rows = self._edit_struct(name, {child: to}) if child else self.rows.rename_columns({name: to})
        self._run("rename_column", rows, name=path, to=to)

    def cast_column(self, name: str, to: str) -> None:
        self._run("cast_column", self._with(name, self.rows[name].cast(to)), name=name, to=to)

    def compact(self) -> None:
        self._run("compact", self.rows, moves=True)

    def index(self, kind: str, name: str) -> None:
        self._run(f"{kind}_index", self.rows, name=name)

    def tag(self, name: str) -> None:
        self._run("tag", self.rows, name=name)
        self.tags[name] = max(self.versions)

    def restore(self, version: int) -> None:
        self._run("restore", self.versions[version], version=version)

    def _with(self, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
        return self.rows.set_column(self.rows.column_names.index(name), self.rows.field(name).with_type(column.type), column)

    def _edit_struct(self, name: str, renames: dict[str, str | None]) -> pa.Table:
        old = self.rows[name].combine_chunks()
        kept = {f.with_name(to): old.field(f.name) for f in old.type if (to := renames.get(f.name, f.name))}
        return self._with(name, pa.StructArray.from_arrays(list(kept.values()), fields=list(kept), mask=old.is_null()))

    def _difference(self, reader: str, version: int) -> str | None:
        expected, actual = self.versions[version], self.oracles[reader].dump(self.dataset, version)
        for i, field in enumerate(expected.schema):
            if field.name == "blob" and self.expect == "blob_v2":
                actual = actual.set_column(i, field, expected["blob"])
            elif field.name == "blob":
                actual = actual.set_column(i, field, self._classic_blobs(actual["blob"]))
        return difference(expected, actual)

    def _classic_blobs(self, descriptors: pa.ChunkedArray) -> pa.Array:
        """A scan returns {position, size} within the data file. In 2.0, position 1 with size 0 is null."""
        (path,) = self.dataset.glob("data/*.lance")
        data = path.read_bytes()
        nulls = (None, {"position": 1, "size": 0})
        blobs = [None if d in nulls else data[d["position"] :][: d["size"]] for d in descriptors.to_pylist()]
        return pa.array(blobs, pa.large_binary())

    def _verdict(self, reader: str, version: int) -> str:
        try:
            return "wrong_result" if self._difference(reader, version) else "same"
        except OracleError:
            return "error"

    def finish(self) -> Entry:
        """Checks the model against the official readers, writes the expected files and returns the index entry."""
        *older, latest = sorted(self.versions)
        older = older if self.keep_history else []
        for version in (*older, latest):
            if found := self._difference(REFERENCE, version):
                raise Mismatch(f"{self.folder.name} version {version}: {found}")
            name = "expected.arrow" if version == latest else f"expected.v{version}.arrow"
            write_arrow(self.folder / name, self.versions[version].combine_chunks(), "zstd")
        facts = survey(self.dataset)
        observed = facts.pop("observed")
        if "stable_row_ids" in observed:
            ids = self.oracles[REFERENCE].dump(self.dataset, row_ids=True).select(["id", "_rowid"])
            write_arrow(self.folder / "row_ids.arrow", ids.combine_chunks(), "zstd")
        return {
            "case": self.folder.name,
            "writer": "+".join(dict.fromkeys(self.writers)),
            "expect": self.expect,
            "rows": len(self.rows),
            "version": latest,
            "older_versions": older,
            "tags": self.tags,
            "operations": self.operations,
            "features": observed,
            "readers": {name: "same" if name == REFERENCE else self._verdict(name, latest) for name in NAMES},
            **facts,
            "encodings": encoding_names(facts["pages"]),
        }
