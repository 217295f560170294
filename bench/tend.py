"""What official Lance does to the refreshed table: `tend.py URI correct|compact|check`."""

import sys
import zlib
from datetime import timedelta

import lance

table, action = lance.dataset(sys.argv[1]), sys.argv[2]
if action == "correct":
    table.update({"views": "views + 1"}, where=f"views % 97 = {table.version % 97}")
elif action == "compact":
    table.optimize.compact_files()
    lance.dataset(sys.argv[1]).cleanup_old_versions(timedelta(0))
else:
    rows = table.to_table(columns=["text", "checksum"]).to_pylist()
    if stale := sum(row["checksum"] != zlib.crc32(row["text"].encode()) for row in rows):
        raise SystemExit(f"{stale} of {len(rows)} rows are stale")
    print(len(rows))
