"""What a refresh costs: the model's calls over a month of edits, and runs that have little or nothing to do."""

import json
import random
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jobs import Bench, script
from measure import MIB, Cost, measure, median, size_of

FILES, ROWS_PER_FILE, DAYS = 1000, 100, 30
REFRESH = {"add_columns": {"refresh": True}}


class Month:
    """A folder of documents that is edited, synced and refreshed every day."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.random = bench, random.Random(1)
        self.folder, self.uri, self.calls = bench.scratch / "docs", bench.scratch / "docs.lance", bench.scratch / "calls"
        self.documents: dict[Path, list[str]] = {}
        self.undo: dict[Path, list[str]] = {}
        # Every text that a run has met. A perfect cache asks about each once.
        self.met: set[str] = set()
        self.folder.mkdir()
        for _ in range(FILES):
            self.add([self.text() for _ in range(ROWS_PER_FILE)])

    def text(self) -> str:
        is_boilerplate = self.random.random() < 0.02
        return f"notice {self.random.randrange(50)}" if is_boilerplate else f"paragraph {self.random.getrandbits(64):x}"

    def add(self, texts: list[str]) -> None:
        self.save(self.folder / f"{self.random.getrandbits(64):x}.jsonl", texts)

    def save(self, path: Path, texts: list[str]) -> None:
        self.documents[path] = texts
        path.write_text("".join(json.dumps({"text": text, "views": self.random.randrange(1000)}) + "\n" for text in texts))

    def remove(self, path: Path) -> list[str]:
        path.unlink()
        return self.documents.pop(path)

    def edit(self) -> None:
        """Rewrite a tenth of 20 files, rename 5, copy 2, remove 5, add 5, and undo one of yesterday's edits."""
        for path in [path for path in self.undo if path in self.documents][:1]:
            self.save(path, self.undo[path])
        chosen = self.random.sample(sorted(self.documents), 32)
        self.undo = {path: self.documents[path] for path in chosen[:20]}
        for path, texts in self.undo.items():
            self.save(path, [self.text() if self.random.random() < 0.1 else text for text in texts])
        for path in chosen[20:25]:
            self.add(self.remove(path))
        for path in chosen[25:27]:
            self.add(self.documents[path])
        for path in chosen[27:]:
            self.remove(path)
            self.add([self.text() for _ in range(ROWS_PER_FILE)])

    def run(self) -> tuple[int, int]:
        """Return the rows that the model has been given so far, and the least possible."""
        params = {"data_storage_version": "2.1"}
        sync = {"read": {"uri": self.folder}, "write": {"uri": self.uri, "mode": "sync", "params": params}}
        call = {"transform": "model", "inputs": ["text"], "outputs": [{"name": "checksum", "type": "int64"}]}
        write = {"uri": self.uri, "columns": ["checksum"], "mode": REFRESH}
        embed = {"read": {"uri": self.uri}, "steps": [{"map": call}], "write": write}
        self.bench.run_stage(sync, embed, transforms={"model": {"command": script("model.py", self.calls)}})
        self.met.update(*self.documents.values())
        return sum(map(int, self.calls.read_text().split())), len(self.met)

    def tend(self, action: str) -> str:
        return measure(script("tend.py", self.uri, action))[1]

    def counts(self) -> dict[str, tuple[int, int]]:
        first = total = self.run()
        for day in range(1, DAYS + 1):
            self.tend("correct")
            self.edit()
            total = self.run()
            if int(self.tend("check")) != sum(map(len, self.documents.values())):
                raise SystemExit(f"on day {day}, the table has other rows than the files")
            if day % 7 == 0:
                self.tend("compact")
            print(f"day {day}: {total[0]:,} rows computed, of at least {total[1]:,}", file=sys.stderr)
        return {"First load": first, f"{DAYS} days of edits": (total[0] - first[0], total[1] - first[1]), "In all": total}


class Texts:
    """A table of short texts, and a cheap column, so that what is measured is the bookkeeping."""

    def __init__(self, bench: Bench, rows: int, rows_per_fragment: int = 1 << 20) -> None:
        self.bench, self.uri, self.rows = bench, bench.scratch / f"texts-{rows}-{rows_per_fragment}.lance", 0
        self.load(rows, {"mode": "create", "params": {"max_rows_per_file": rows_per_fragment}})

    def load(self, rows: int, write: dict[str, Any]) -> None:
        source = self.bench.scratch / "texts.jsonl"
        with source.open("w") as file:
            file.writelines(f'{{"text": "paragraph {row} of the corpus"}}\n' for row in range(self.rows, self.rows + rows))
        self.bench.run_stage({"read": {"uri": source, "num_shards": 1}, "write": {"uri": self.uri, **write}})
        self.rows += rows

    def compute(self, mode: object, rows: int, column: str = "length") -> Cost:
        steps = [{"with_columns": [f"length(text) AS {column}"]}]
        write = {"uri": self.uri, "columns": [column], "mode": mode}
        cost = self.bench.run_stage({"read": {"uri": self.uri}, "steps": steps, "write": write})
        if (written := self.bench.last_result()["rows_written"]) != rows:
            raise SystemExit(f"{written} rows were written, and not {rows}")
        return cost

    def after_append(self) -> Cost:
        self.load(1000, {"mode": "append"})
        return self.compute(REFRESH, 1000)

    def growth(self, run: Callable[[], Cost]) -> tuple[Cost, float]:
        """Return a run's cost, and the bytes that it adds for each row."""
        before = size_of(self.uri)
        return run(), (size_of(self.uri) - before) * MIB / self.rows


def costs(bench: Bench, runs: int) -> Iterator[tuple[str, Cost]]:
    for rows in 1_000_000, 10_000_000:
        texts = Texts(bench, rows)
        plain, plain_bytes = texts.growth(lambda: texts.compute("add_columns", rows, "plain"))  # noqa: B023 (called at once)
        first, first_bytes = texts.growth(lambda: texts.compute(REFRESH, rows))  # noqa: B023
        yield f"{rows:,} rows, plain add-columns", plain
        yield f"First refresh, with {first_bytes - plain_bytes:.1f} bytes of state a row", first
        yield "Idle refresh", median([texts.compute(REFRESH, 0) for _ in range(runs)])
        yield "Refresh after appending 1,000 rows", median([texts.after_append() for _ in range(runs)])
        shutil.rmtree(texts.uri)
    texts, only_missing = Texts(bench, 200_000, 100), {"add_columns": {"only_missing": True}}
    for name, mode, column in ("`only_missing`", only_missing, "missing"), ("refresh", REFRESH, "length"):
        texts.compute(mode, texts.rows, column)
        yield f"2,000 fragments, idle {name}", median([texts.compute(mode, 0, column) for _ in range(runs)])
