"""Jobs on an existing table, beside LanceDB, and a sync of many small files."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from jobs import HERE, Bench, Job, add_length, script
from measure import Command, Cost, fresh_copy, measure, warm

MERGE, DELETE, SYNC = Job("merge", "events"), Job("delete", "events"), Job("sync", "inbox")
COMPACT, PURGE = Job("compact", "events"), Job("compact after that delete", "events")
ADD_COLUMNS, SCAN = Job("add-columns", "events"), Job("scan", "events")
DOOMED = "id % 5 = 0"
KEYS_PER_COPY = 1 << 32
FILES_PER_FOLDER = 1000


def lancedb(*args: str | Path) -> Command:
    return ["node", HERE / "changes.mjs", Path(os.environ["LANCEFLOW_TOOLS"], "node"), *args]


def require(bench: Bench, **counts: object) -> None:
    """Stop unless the last run did the work that it was measured for."""
    result = bench.last_result()
    if any(result.get(key, 0) != count for key, count in counts.items()):
        raise SystemExit(f"expected {counts}, but the result is {result}")


class Table:
    """The ingested events, of which each run gets a copy, and the rows to merge into them."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.folder = bench, bench.scratch / f"table-{bench.copies}"
        self.original, self.changes = self.folder / "original.lance", self.folder / "changes"
        stage: dict[str, Any] = {
            "read": {"uri": bench.inputs("events")},
            "write": {"uri": self.original, "params": {"data_storage_version": "2.1"}},
        }
        if bench.copies > 1:
            copy = "CAST(regexp_extract(_source_file, '/copy-([0-9]+)/', 1) AS int64)"
            stage["steps"] = [{"with_columns": [f"id + {KEYS_PER_COPY} * {copy} AS id"]}]
        bench.run_stage(stage)
        events = replace(bench, copies=1).inputs("events")
        self.changed = int(measure(script("make_changes.py", events, self.changes, str(bench.copies)))[1])

    def copy(self, side: str) -> Path:
        warm(self.changes)
        return fresh_copy(self.original, self.folder / f"{side}.lance")

    def lanceflow(self, job: Job) -> Cost:
        target = self.copy("lanceflow")
        if job == SCAN:
            return measure(self.bench.cat(target), keep_output=False)[0]
        if job == ADD_COLUMNS:
            return self.bench.run_stage(add_length(target))
        if job == DELETE:
            return self.delete(target)
        if job in (COMPACT, PURGE):
            if job == PURGE:
                self.delete(target)
            return self.bench.run_stage({"maintain": {"uri": target, "compact": {}}})
        cost = self.bench.run_stage({"read": {"uri": self.changes}, "write": {"uri": target, "mode": {"merge": {"key": ["id"]}}}})
        require(self.bench, rows_updated=self.changed, rows_inserted=self.changed)
        return cost

    def delete(self, target: Path) -> Cost:
        return self.bench.run_stage({"read": {"uri": target, "filter": DOOMED}, "write": {"uri": target, "mode": "delete"}})

    def lancedb(self, job: Job) -> Cost:
        target = self.copy("lancedb")
        if job == PURGE:
            self.delete(target)
        if job in (COMPACT, PURGE):
            return measure(lancedb("compact", target))[0]
        return measure(lancedb(job.name, target, DOOMED if job == DELETE else self.changes / "0.arrow"))[0]

    def check(self) -> None:
        """Require that LanceDB counts the same rows, under several filters, in both sides' last results."""
        ours, theirs = (measure(lancedb("count", self.folder / f"{side}.lance"))[1] for side in ("lanceflow", "lancedb"))
        if ours != theirs:
            raise SystemExit(f"the results differ:\n{ours}{theirs}")


class Inbox:
    """Many files of one row each, and the table that they are synced to."""

    def __init__(self, bench: Bench, files: int) -> None:
        self.bench, self.folder, self.files, self.edits = bench, bench.scratch / f"inbox-{files}", files, 0
        for number in range(files):
            self.write(number)
        self.first_load = self.sync()
        require(bench, rows_inserted=files)

    def write(self, number: int) -> None:
        path = self.folder / f"{number // FILES_PER_FOLDER:04d}" / f"{number:07d}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"id": number, "text": f"edit {self.edits} of file {number}"}) + "\n")

    def sync(self) -> Cost:
        os.sync()
        return self.bench.run_stage({"read": {"uri": self.folder}, "write": {"uri": f"{self.folder}.lance", "mode": "sync"}})

    def no_change(self, _: Job) -> Cost:
        cost = self.sync()
        require(self.bench, rows_inserted=0, rows_unchanged=self.files)
        return cost

    def one_change(self, _: Job) -> Cost:
        self.edits += 1
        self.write(self.edits * 7919 % self.files)  # a prime, to move about the table
        cost = self.sync()
        require(self.bench, rows_inserted=1, rows_deleted=1)
        return cost

    def find(self, _: Job) -> Cost:
        """Ask for what a sync must know of each file: its name, size and time."""
        return measure(["find", self.folder, "-type", "f", "-size", "+0", "-mtime", "-1"], keep_output=False)[0]
