"""Runs table operations with pylance, over the same line protocol as lancedb_worker.mjs."""

import json
import sys
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa
from lance.file import LanceFileWriter

from .arrowio import read_arrow

Request = dict[str, Any]
HELD: dict[str, lance.LanceDataset] = {}  # handles that fall behind, for tests of stale writers


def create(r: Request) -> None:
    options = {
        "data_storage_version": r.get("file_version"),
        "enable_v2_manifest_paths": r.get("v2_manifest_names"),
        "enable_stable_row_ids": r.get("stable_row_ids"),
        "storage_options": r.get("storage_options"),
        "max_rows_per_file": r.get("max_rows_per_file"),
    }
    lance.write_dataset(read_arrow(r["data"]), r["dataset"], **{k: v for k, v in options.items() if v is not None})


def append_paged(ds: lance.LanceDataset, data: pa.Table) -> None:
    """Appends one fragment in which every input batch becomes a page."""
    (fragment,) = lance.fragment.write_fragments(data, ds, data_storage_version=ds.data_storage_version)
    path = Path(ds.uri, "data", fragment.files[0].path)
    with LanceFileWriter(str(path), data.schema, version=ds.data_storage_version, data_cache_bytes=1) as writer:
        for batch in data.to_batches():
            writer.write_batch(batch)
    fragment.files[0].file_size_bytes = path.stat().st_size
    lance.LanceDataset.commit(ds.uri, lance.LanceOperation.Append([fragment]), read_version=ds.version)


def write_rows(r: Request, rows: pa.Table) -> None:
    """Writes an IPC stream, in which each batch may have its own dictionaries."""
    with pa.ipc.new_stream(str(Path(r["out"], "0.arrow")), rows.schema) as writer:
        writer.write_table(rows)


def open_dataset(r: Request, version: int | None = None) -> lance.LanceDataset:
    return lance.dataset(r["dataset"], version=version, storage_options=r.get("storage_options"))


def apply(ds: lance.LanceDataset, r: Request) -> None:
    match r["op"]:
        case "append" | "overwrite":
            options = {"data_storage_version": ds.data_storage_version, "storage_options": r.get("storage_options")}
            lance.write_dataset(read_arrow(r["data"]), ds, mode=r["op"], **options)
        case "append_paged":
            append_paged(ds, read_arrow(r["data"]))
        case "delete":
            ds.delete(r["where"])
        case "update":
            ds.update(r["values"], r["where"])
        case "upsert":
            ds.merge_insert(r["on"]).when_matched_update_all().when_not_matched_insert_all().execute(read_arrow(r["data"]))
        case "patch":
            ds.merge_insert(r["on"]).when_matched_update_all().execute(read_arrow(r["data"]))
        case "add_column":
            ds.add_columns({r["name"]: r["sql"]})
        case "add_null_columns":
            ds.add_columns(read_arrow(r["data"]).schema)
        case "drop_column":
            ds.drop_columns([r["name"]])
        case "rename_column":
            ds.alter_columns({"path": r["name"], "name": r["to"]})
        case "cast_column":
            ds.alter_columns({"path": r["name"], "data_type": pa.type_for_alias(r["to"])})
        case "compact":
            ds.optimize.compact_files(num_threads=1)
        case "scalar_index":
            ds.create_scalar_index(r["name"], "BTREE")
        case "vector_index":
            ds.create_index(r["name"], "IVF_FLAT", num_partitions=2)
        case "tag":
            ds.tags.create(r["name"], ds.version)
        case "restore":
            ds.checkout_version(r["version"]).restore()
        case "dump":
            options = {key: r.get(key) for key in ("columns", "offset", "limit")}
            write_rows(r, ds.to_table(scan_in_order=True, with_row_id=bool(r.get("row_ids")), filter=r.get("where"), **options))
        case "take":
            write_rows(r, ds.take(r["rows"], columns=r.get("columns")))
        case "hold":
            HELD[r["dataset"]] = ds
        case unknown:
            raise ValueError(f"unknown operation {unknown}")


def main() -> None:
    for line in sys.stdin:
        r = json.loads(line)
        try:
            if r["op"] == "create":
                create(r)
            elif r.get("held"):
                apply(HELD.pop(r["dataset"]), r)
            else:
                apply(open_dataset(r, r.get("version") if r["op"] in ("dump", "take") else None), r)
            reply = {"version": open_dataset(r).version}
        except BaseException as error:  # A Rust panic is not an Exception.
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
