"""A transform that tests steer and observe. It turns `id` into `doubled`.

Params change the rows: `factor`, `drop_every` (the ids with remainder 1), `shuffle`, and `delay` in seconds.
Files in the folder $PROBE_DIR, or else params["dir"], change only the behaviour:

    hold   batches with an id from this number on wait, having created `held`, until the file is gone
    fail   batches with one of these ids, or all if it says `all`, raise an error
    seen   gets the ids of each batch that was computed, a line each
"""

import os
import random
import sys
import time
from pathlib import Path

sys.modules["numpy"] = None  # pyarrow does without, and then starts in half the time
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))

from lanceflow_transform import PARAMS, ROW_ID, serve  # noqa: E402

FOLDER = Path(os.environ.get("PROBE_DIR") or PARAMS["dir"])


def words(name):
    try:
        return (FOLDER / name).read_text().split()
    except FileNotFoundError:
        return []


def probe(batch):
    ids = batch["id"].to_pylist()
    while (held := words("hold")) and max(ids) >= int(held[0]):
        (FOLDER / "held").touch()
        time.sleep(0.01)
    failing = words("fail")
    if bad := [i for i in ids if str(i) in failing or "all" in failing]:
        raise ValueError(f"cannot digest id {bad[0]}")

    rng = random.Random(ids[0])
    time.sleep(rng.random() * 2 * PARAMS.get("delay", 0))
    rows = list(zip(batch[ROW_ID].to_pylist(), ids, strict=True))
    if "drop_every" in PARAMS:
        rows = [(row, i) for row, i in rows if i % PARAMS["drop_every"] != 1]
    if PARAMS.get("shuffle"):
        rng.shuffle(rows)
    with open(FOLDER / "seen", "a") as seen:
        seen.write(" ".join(map(str, ids)) + "\n")
    return {ROW_ID: [row for row, _ in rows], "doubled": [i * PARAMS.get("factor", 2) for _, i in rows]}


serve(probe)
