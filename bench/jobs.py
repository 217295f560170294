"""The jobs that load and read a table, and how lanceflow, pylance and cp each do one."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import Cost, flush, measure, size_of, warm

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Job:
    name: str
    inputs: str
    # The job starts from each side's own result of ingest-events.
    reads_lance: bool = False
    # Both sides start from pylance's.
    reads_official: bool = False

    @property
    def is_scan(self) -> bool:
        return self.name.startswith("scan")


INGEST_EVENTS = Job("ingest-events", "events")
JOBS = [
    INGEST_EVENTS,
    Job("ingest-embeddings", "embeddings"),
    Job("ingest-images", "images"),
    Job("filter-events", "events"),
    Job("add-columns", "events", reads_lance=True),
    Job("scan", "events", reads_lance=True),
    Job("scan-official", "events", reads_lance=True, reads_official=True),
]


def script(name: str, *args: str | Path) -> list[str | Path]:
    return [sys.executable, HERE / name, *args]


def add_length(table: Path) -> dict[str, Any]:
    return {
        "read": {"uri": table, "columns": ["text"]},
        "steps": [{"with_columns": ["length(text) AS text_len"]}],
        "write": {"uri": table, "columns": ["text_len"], "mode": "add_columns"},
    }


@dataclass
class Bench:
    binary: Path
    data: Path
    scratch: Path
    scale: float
    # How many times each input file is read, through links.
    copies: int = 1

    def inputs(self, name: str) -> Path:
        """Return a set of Parquet files, making it the first time."""
        folder = self.data / f"scale-{self.scale:g}" / name
        if not folder.exists():
            print(f"making {folder}", file=sys.stderr)
            measure(script("make_inputs.py", self.scratch, "--scale", str(self.scale), "--only", name))
            folder.parent.mkdir(exist_ok=True)
            (self.scratch / name).rename(folder)
        if self.copies == 1:
            return folder.resolve()
        repeated = self.scratch / f"{name}-{self.copies}"
        if not repeated.exists():
            for copy in range(self.copies):
                shutil.copytree(folder, repeated / f"copy-{copy}", copy_function=os.symlink)
        return repeated

    def output(self, side: str, job: Job) -> Path:
        return self.scratch / f"{side}-{self.copies}-{job.name}.lance"

    def prepare(self, side: str, job: Job) -> tuple[Path, Path]:
        """Return a job's input, cached, and a vacant place for its output, with the disk idle."""
        source, target = self.inputs(job.inputs), self.output(side, job)
        if job.reads_lance:
            writer = "pylance" if job.reads_official else side
            source = self.output(writer, INGEST_EVENTS)
            if not source.exists():
                getattr(self, writer)(INGEST_EVENTS)
        warm(source)
        shutil.rmtree(target, ignore_errors=True)
        os.sync()
        return source, target

    def run_stage(self, *stages: dict[str, Any], **rest: Any) -> Cost:
        """Measure `lanceflow run` on a pipeline, mostly of one stage, starting without any state."""
        file, state = self.scratch / "pipeline.json", self.scratch / "state"
        file.write_text(json.dumps({"name": "bench", "stages": stages, **rest}, default=str))
        shutil.rmtree(state, ignore_errors=True)
        cost, result = measure([self.binary, "run", file, "--state", state, "--json"])
        (self.scratch / "result.json").write_text(result)
        return cost

    def last_result(self) -> dict[str, Any]:
        """Return the result of the last stage that was run."""
        return dict(json.loads((self.scratch / "result.json").read_text())["stages"][0])

    def cat(self, source: Path) -> list[str | Path]:
        return [self.binary, "cat", source, "--format", "arrow"]

    def lanceflow(self, job: Job) -> Cost:
        source, target = self.prepare("lanceflow", job)
        if job.is_scan:
            return measure(self.cat(source), keep_output=False)[0]
        stage: dict[str, Any] = {"read": {"uri": source}, "write": {"uri": target, "params": {"data_storage_version": "2.1"}}}
        if job.name == "filter-events":
            stage["read"] |= {"columns": ["id", "ts", "amount", "text"], "filter": "year = 2025 AND month >= 7 AND amount > 100"}
        elif job.name == "add-columns":
            shutil.copytree(source, target, copy_function=os.link)
            stage = add_length(target)
        cost = self.run_stage(stage)
        cost.size = size_of(target) - (size_of(source) if job.reads_lance else 0)
        return cost

    def pylance(self, job: Job) -> Cost:
        source, target = self.prepare("pylance", job)
        cost, printed = measure(script("baseline.py", job.name.removesuffix("-official"), source, target))
        inner, flushing = json.loads(printed), 0.0
        if not job.is_scan:
            flushing = flush(target)
            cost.size = size_of(target) - (size_of(source) if job.reads_lance else 0)
        cost.wall, cost.inner_wall, cost.inner_cpu = cost.wall + flushing, inner["wall_s"] + flushing, inner["cpu_s"]
        return cost

    def cp(self, job: Job) -> Cost:
        """Copy the input and flush the copy: the least that an ingest of incompressible data can cost."""
        source, target = self.prepare("cp", job)
        cost = measure(["cp", "-R", *(["--reflink=never"] if sys.platform == "linux" else []), source, target])[0]
        cost.wall += flush(target)
        shutil.rmtree(target)
        return cost

    def check(self, job: Job) -> None:
        """Require that official Lance finds the same rows in both sides' results."""
        if not job.is_scan:
            measure(script("same_rows.py", self.output("pylance", job), self.output("lanceflow", job)))
            return
        with subprocess.Popen(self.cat(self.prepare("lanceflow", job)[0]), stdout=subprocess.PIPE) as cat:
            subprocess.run(script("same_rows.py", self.output("pylance", INGEST_EVENTS), "-"), stdin=cat.stdout, check=True)
