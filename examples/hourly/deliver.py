"""Write an hour's sample events to events/hour=HOUR/: python3 deliver.py HOUR ROWS."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def deliver(hour: int, rows: int) -> None:
    events = {
        "user_id": [(hour + row) % 5000 for row in range(rows)],
        "kind": [("view", "view", "view", "click", "ping")[row % 5] for row in range(rows)],
    }
    folder = Path(f"events/hour={hour}")
    folder.mkdir(parents=True, exist_ok=True)
    # A run passes over hidden names, so it never meets half a file.
    hidden = folder / ".part-0.parquet"
    pq.write_table(pa.table(events), hidden)  # type: ignore[no-untyped-call]
    hidden.replace(folder / "part-0.parquet")


if __name__ == "__main__":
    deliver(int(sys.argv[1]), int(sys.argv[2]))
