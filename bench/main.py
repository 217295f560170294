"""Measure lanceflow against pylance and LanceDB. docs/performance.md explains the suites."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from changes import ADD_COLUMNS, COMPACT, DELETE, MERGE, PURGE, SCAN, SYNC, Inbox, Table
from chart import draw
from endpoint import CASES, Case, use_of_limit
from files import FILES, Documents
from freshness import Month, costs
from indexes import BTREE, FLAT, PQ, Build, Vectors
from jobs import HERE, INGEST_EVENTS, JOBS, Bench, Job, script
from measure import Command, Cost, measure, median

Options = argparse.Namespace


def table(header: str, rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def in_turn(runs: int, job: Job, **sides: Callable[[Job], Cost]) -> dict[str, Cost]:
    """Alternate the sides, so that a change in the machine's mood falls on all of them."""
    costs: dict[str, list[Cost]] = {name: [] for name in sides}
    for _ in range(runs):
        for name, side in sides.items():
            costs[name].append(cost := side(job))
            print(f"{job.name}, {name}: {cost.cpu:.2f} s CPU, {cost.wall:.2f} s, {cost.memory:.0f} MiB", file=sys.stderr)
    return {name: median(measured) for name, measured in costs.items()}


def versus(ours: float, theirs: float, digits: int = 2) -> str:
    return f"{ours:.{digits}f} / {theirs:.{digits}f}, **{theirs / ours:.2f}×**" if ours else ""


def compare(bench: Bench, options: Options) -> None:
    results: dict[str, dict[str, Cost]] = {}
    for job in options.jobs:
        copy = {"cp": bench.cp} if job.name.startswith("ingest") else {}
        results[job.name] = in_turn(options.runs, job, lanceflow=bench.lanceflow, pylance=bench.pylance, **copy)
        bench.check(job)
    pairs = [(name, sides["lanceflow"], sides["pylance"], sides.get("cp")) for name, sides in results.items()]
    print("\nEach cell is lanceflow / pylance, and how many times less lanceflow needs.")
    table("Job | CPU, s | Wall, s | Peak memory, MiB | Output, MiB", (
        (name, versus(a.cpu, b.cpu), versus(a.wall, b.wall), versus(a.memory, b.memory, 0), versus(a.size, b.size, 1))
        for name, a, b, _ in pairs
    ))
    table("Job | CPU without Python's start-up, s | Wall without it, s | cp: CPU, s | cp: wall, s", (
        (name, versus(a.cpu, b.inner_cpu), versus(a.wall, b.inner_wall),
         *([f"{cp.cpu:.2f}", f"{cp.wall:.2f}"] if cp else ["", ""]))
        for name, a, b, cp in pairs
    ))
    if options.json:
        options.json.write_text(json.dumps(results, default=asdict, indent=2) + "\n")
    if options.chart:
        options.chart.write_text(draw({name: (a, b) for name, a, b, _ in pairs}))


def growth(bench: Bench, options: Options) -> None:
    large = replace(bench, copies=10)
    results = [(job.name, in_turn(options.runs, job, small=bench.lanceflow, large=large.lanceflow)) for job in options.jobs]
    table("Job | CPU, s | Wall, s | Peak memory, MiB", (
        (name, f"{a.cpu:.2f} → {b.cpu:.2f}", f"{a.wall:.2f} → {b.wall:.2f}", f"{a.memory:.0f} → {b.memory:.0f}")
        for name, sides in results for a, b in [sides.values()]
    ))


def reads(bench: Bench, options: Options) -> None:
    rows = []
    lancedb: Command = ["node", HERE / "reads.mjs", Path(os.environ["LANCEFLOW_TOOLS"], "node")]
    readers = {"pylance": script("reads.py"), "LanceDB": lancedb}
    for job in (job for job in options.jobs if job.name.startswith("ingest")):
        bench.lanceflow(job)
        bench.pylance(job)
        uris = bench.output("lanceflow", job), bench.output("pylance", job)
        for reader, command in readers.items():
            times = json.loads(measure([*command, *uris])[1]).values()
            rows.append([job.inputs, reader, *(f"{1000 * a:.1f} / {1000 * b:.1f}, **{a / b:.2f}×**" for a, b in times)])
    print("\nEach cell is the time on lanceflow's files / on pylance's, and their ratio.")
    table("Dataset | Reader | Scan, ms | Take of 1,000 random rows, ms", rows)


def transform(bench: Bench, options: Options) -> None:
    rows = []
    for batch_size in 1024, 16384:

        def run(job: Job, batch_size: int = batch_size) -> Cost:
            source, target = bench.prepare("transform", job)
            outputs = [{"name": "copy", "type": "int64"}]
            step = {"map": {"transform": "nothing", "inputs": ["id"], "outputs": outputs, "batch_size": batch_size}}
            stage = {"read": {"uri": source, "columns": ["id"]}, "steps": [step], "write": {"uri": target}}
            return bench.run_stage(stage, transforms={"nothing": {"command": script("nothing.py")}})

        cost = in_turn(options.runs, INGEST_EVENTS, transform=run)["transform"]
        count = json.loads(measure([bench.binary, "inspect", bench.output("transform", INGEST_EVENTS), "--json"])[1])["rows"]
        rows.append((f"{batch_size:,}", f"{count:,}", f"{cost.wall:.2f}", f"{count / cost.wall:,.0f}"))
    table("batch_size | Rows | Wall, s | Rows per second", rows)


def shard(bench: Bench, options: Options) -> None:
    def run(job: Job) -> Cost:
        source, target = bench.prepare("shard", job)
        return bench.run_stage({"read": {"uri": source, "num_shards": 1}, "write": {"uri": target}})

    cost = in_turn(options.runs, INGEST_EVENTS, shard=run)["shard"]
    table("CPU, s | Wall, s | Cores busy", [(f"{cost.cpu:.2f}", f"{cost.wall:.2f}", f"{cost.cpu / cost.wall:.2f}")])


def cost_table(title: str, costs: dict[str, Cost]) -> None:
    rows = ((name, f"{cost.cpu:.2f}", f"{cost.wall:.2f}", f"{cost.memory:.0f}") for name, cost in costs.items())
    table(f"{title} | CPU, s | Wall, s | Peak memory, MiB", rows)


def changes(bench: Bench, options: Options) -> None:
    events, rows = Table(bench), []
    for job in ADD_COLUMNS, SCAN, MERGE, DELETE, COMPACT, PURGE:
        a, b = in_turn(options.runs, job, lanceflow=events.lanceflow, lancedb=events.lancedb).values()
        events.check()
        rows.append((job.name, versus(a.cpu, b.cpu), versus(a.wall, b.wall), versus(a.memory, b.memory, 0)))
    print("\nEach cell is lanceflow / LanceDB, and how many times less lanceflow needs.")
    table("Job | CPU, s | Wall, s | Peak memory, MiB", rows)


def change_growth(bench: Bench, options: Options) -> None:
    events = Table(replace(bench, copies=10))
    cost_table("Job", {job.name: in_turn(options.runs, job, large=events.lanceflow)["large"] for job in (MERGE, DELETE, COMPACT)})


def sync(bench: Bench, options: Options) -> None:
    many, one = Inbox(bench, max(round(100_000 * options.scale), 2)), Inbox(bench, 1)
    runs = {
        "No change": many.no_change,
        "One file changed": many.one_change,
        "`find`, with each file's size and time": many.find,
        "No change, in a folder of one file": one.no_change,
    }
    cost_table("Run", {"First load": many.first_load, **in_turn(options.runs, SYNC, **runs)})


def month(bench: Bench, _: Options) -> None:
    counts = Month(bench).counts().items()
    rows = ((name, f"{a:,}", f"{b:,}", f"{a / b:.3f}") for name, (a, b) in counts)
    table("Period | Rows given to the model | Least possible | Ratio", rows)


def refresh(bench: Bench, options: Options) -> None:
    rows = ((name, f"{cost.cpu:.2f}", f"{cost.wall:.2f}", f"{cost.memory:.0f}") for name, cost in costs(bench, options.runs))
    table("Run | CPU, s | Wall, s | Peak memory, MiB", rows)


def files(bench: Bench, options: Options) -> None:
    documents = Documents(bench)
    a, b = in_turn(options.runs, FILES, lanceflow=documents.lanceflow, pylance=documents.pylance).values()
    documents.check()
    print("\nEach cell is lanceflow / pylance, and how many times less lanceflow needs.")
    table("CPU, s | Wall, s | Peak memory, MiB | Output, MiB", [
        (versus(a.cpu, b.cpu), versus(a.wall, b.wall), versus(a.memory, b.memory, 0), versus(a.size, b.size, 1))
    ])


def endpoint(bench: Bench, options: Options) -> None:
    def row(case: Case) -> Sequence[str]:
        runs = [use_of_limit(bench, case) for _ in range(options.runs)]
        calling, whole, refused, cpu = map(statistics.median, zip(*runs, strict=True))
        return case.name, f"{calling:.1%}", f"{whole:.1%}", f"{refused:,.0f}", f"{cpu:.2f}"

    table("Limit | Used, while calling | Used, over the whole run | Refusals | CPU, s", map(row, CASES))


def indexes(bench: Bench, options: Options) -> None:
    vectors, rows = Vectors(bench, max(round(100_000 * options.scale), 1000), 128), []
    for index in PQ, FLAT, PQ | {"metric": "cosine"}, PQ | {"metric": "dot"}, BTREE:
        if options.index and index["type"] not in options.index:
            continue
        build = Build(bench, Table(bench).original if index is BTREE else vectors.table, index)
        a, b = in_turn(options.runs, build.job, lanceflow=build.lanceflow, lancedb=build.lancedb).values()
        searches = [] if index is BTREE else [build.search(side, vectors) for side in ("lanceflow", "lancedb")]
        quality = [f"{ours:.3f} / {theirs:.3f}" for ours, theirs in zip(*searches, strict=True)] or ["", ""]
        rows.append((build.job.name, versus(a.cpu, b.cpu), versus(a.wall, b.wall), versus(a.memory, b.memory, 0), *quality))
    print("\nEach cell is lanceflow / LanceDB, and how many times less lanceflow needs.")
    table("Index | CPU, s | Wall, s | Peak memory, MiB | Recall at 10 | A query's CPU, ms", rows)


def index_growth(bench: Bench, options: Options) -> None:
    vectors = Vectors(bench, max(round(1_000_000 * options.scale), 1000), 768)
    builds = [Build(bench, vectors.table, {"column": "vector", "type": kind}) for kind in ("ivf_pq", "ivf_sq", "ivf_flat")]
    builds.append(Build(bench, Table(replace(bench, copies=10)).original, BTREE))
    cost_table("Index", {build.job.name: in_turn(options.runs, build.job, large=build.lanceflow)["large"] for build in builds})


def s3(bench: Bench, options: Options) -> None:
    """The server and the proxy that delays and counts requests are the tests' own, so this part is in Go."""
    command = ["go", "test", "./bench", "-run=^$", "-bench=S3", "-benchtime=1x", f"-count={options.runs}", "-timeout=1h"]
    subprocess.run([*command, f"-binary={bench.binary}", f"-events={bench.inputs('events')}"], cwd=HERE.parent, check=True)


SUITES = {
    suite.__name__.replace("_", "-"): suite
    for suite in (
        compare, growth, reads, transform, shard, changes, change_growth, sync, month, refresh,
        files, endpoint, indexes, index_growth, s3
    )
}


def main() -> None:
    jobs = {job.name: job for job in JOBS}
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="compare")
    parser.add_argument("--job", action="append", choices=jobs, help="may be repeated (default: all)")
    parser.add_argument("--index", action="append", help="indexes: only this type; may be repeated")
    parser.add_argument("--runs", type=int, default=3, help="of each side, for the median (default: 3)")
    parser.add_argument("--scale", type=float, default=1, help="about this many GB in each input (default: 1)")
    parser.add_argument("--data", type=Path, default=HERE / "data", help="keeps the inputs, and the outputs while they last")
    parser.add_argument("--binary", type=Path, help="measure this lanceflow instead of building one")
    parser.add_argument("--json", type=Path, help="compare: save the medians")
    parser.add_argument("--chart", type=Path, help="compare: draw them as SVG")
    options = parser.parse_args()
    if options.runs < 1 or not options.scale > 0:
        parser.error("--runs and --scale must be positive")
    options.jobs = [jobs[name] for name in options.job or jobs]

    # A configured Temporal server would take the work out of the measured process.
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    data = options.data.resolve()
    data.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=data) as scratch:
        binary = (options.binary or Path(scratch, "lanceflow")).resolve()
        if not options.binary:
            build = ["go", "build", "-o", str(binary), "./cmd/lanceflow"]
            subprocess.run(build, cwd=HERE.parent, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
        print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, scale {options.scale:g}, {options.runs} runs")
        SUITES[options.suite](Bench(binary, data, Path(scratch), options.scale), options)


if __name__ == "__main__":
    main()
