"""Many small documents, ingested as a row each."""

import os
import random
import shutil
import string
from pathlib import Path

from jobs import Bench, Job, script
from measure import Cost, flush, measure, size_of

FILES = Job("ingest-files", "documents")
FILES_PER_FOLDER = 1000


class Documents:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.folder = bench, bench.scratch / FILES.inputs
        rng = random.Random(1)
        words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 10))) for _ in range(5000)]
        weights = [1 / rank for rank in range(1, len(words) + 1)]
        sentences = [" ".join(rng.choices(words, weights, k=15)).capitalize() + "." for _ in range(20_000)]
        for number in range(max(round(100_000 * bench.scale), 1)):
            path = self.folder / f"{number // FILES_PER_FOLDER:04d}" / f"{number:07d}.md"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(" ".join(rng.choices(sentences, k=rng.randint(2, 40))))

    def vacant(self, side: str) -> Path:
        shutil.rmtree(target := self.bench.output(side, FILES), ignore_errors=True)
        os.sync()
        return target

    def lanceflow(self, _: Job) -> Cost:
        target = self.vacant("lanceflow")
        write = {"uri": target, "params": {"data_storage_version": "2.1"}}
        cost = self.bench.run_stage({"read": {"uri": self.folder, "format": "files"}, "write": write})
        cost.size = size_of(target)
        return cost

    def pylance(self, _: Job) -> Cost:
        target = self.vacant("pylance")
        cost = measure(script("files_baseline.py", self.folder, target))[0]
        cost.wall, cost.size = cost.wall + flush(target), size_of(target)
        return cost

    def check(self) -> None:
        measure(script("files_baseline.py", "--check", *(self.bench.output(side, FILES) for side in ("pylance", "lanceflow"))))
