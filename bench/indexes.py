"""Index builds beside LanceDB's, and what LanceDB's searches make of either."""

import json
import os
from pathlib import Path
from typing import Any

from jobs import HERE, Bench, Job, script
from measure import Command, Cost, fresh_copy, measure

PQ = {"column": "vector", "type": "ivf_pq", "partitions": 256, "sub_vectors": 16}
FLAT = {"column": "vector", "type": "ivf_flat", "partitions": 256}
BTREE = {"column": "user_id", "type": "btree"}


def lancedb(*args: str | Path) -> Command:
    return ["node", HERE / "indexes.mjs", Path(os.environ["LANCEFLOW_TOOLS"], "node"), *args]


class Vectors:
    """A table of them, and queries that are like them."""

    def __init__(self, bench: Bench, rows: int, dims: int) -> None:
        self.table, self.queries, self.dims = bench.scratch / f"vectors-{dims}.lance", bench.scratch / f"queries-{dims}", dims
        measure(script("make_vectors.py", self.table, str(rows), str(dims), self.queries))


class Build:
    """One index, which each side builds on a copy of a table."""

    def __init__(self, bench: Bench, table: Path, index: dict[str, Any]) -> None:
        self.bench, self.table, self.index = bench, table, index
        self.job = Job(" ".join(str(index[key]) for key in ("type", "metric") if key in index), "")

    def target(self, side: str) -> Path:
        return self.bench.scratch / f"indexed-{side}.lance"

    def copy(self, side: str) -> Path:
        return fresh_copy(self.table, self.target(side))

    def lanceflow(self, _: Job) -> Cost:
        cost = self.bench.run_stage({"maintain": {"uri": self.copy("lanceflow"), "indexes": [self.index]}})
        if not self.bench.last_result()["committed"]:
            raise SystemExit(f"no index was built: {self.bench.last_result()}")
        return cost

    def lancedb(self, _: Job) -> Cost:
        return measure(lancedb("build", self.copy("lancedb"), json.dumps(self.index)))[0]

    def search(self, side: str, vectors: Vectors) -> tuple[float, float]:
        """Return recall at 10, and a query's CPU in milliseconds, through a side's last index."""
        command = lancedb("search", self.target(side), json.dumps(self.index), vectors.queries, str(vectors.dims))
        found = json.loads(measure(command)[1])
        return found["recall"], found["milliseconds"]
