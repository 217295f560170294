"""Turns one Python function into a lanceflow transform. A worker puts it on PYTHONPATH; it needs only pyarrow.

    from lanceflow_transform import serve

    def count_words(batch):
        return {"words": [len(text.split()) for text in batch["caption"].to_pylist()]}

    serve(count_words)

Under a worker, importing this module points stdout at stderr, so that nothing printed, by Python or by native
code, can damage the stream of results. Import it before anything that prints.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, BinaryIO

import pyarrow as pa

__all__ = ["PARAMS", "ROW_ID", "SHARD_ID", "VERSION", "PermanentError", "RetryLater", "serve"]

ROW_ID = "__source_row_id"
SHARD_ID = "__shard_id"

PARAMS: dict[str, Any] = json.loads(os.environ.get("LANCEFLOW_PARAMS", "{}"))
"""The step's `params`."""

VERSION: str = os.environ.get("LANCEFLOW_TRANSFORM_VERSION", "")
"""The step's `version`."""


class PermanentError(Exception):
    """An error that a retry cannot cure. Raise it to fail the stage at once."""


class RetryLater(Exception):
    """Raise it to get the same batch again after a wait, as a rate limit asks. It uses no attempt, and never makes a bad row.

    Seconds may be a Retry-After header's text. If it is no positive number, the step's backoff applies.
    """

    seconds = 0.0

    def __init__(self, seconds: float | str | timedelta | None = None, message: str = "") -> None:
        super().__init__(message or "asked to wait")
        with contextlib.suppress(TypeError, ValueError):
            self.seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds or 0)


def _take_over_streams() -> tuple[BinaryIO, BinaryIO]:
    """Returns private copies of stdin and stdout, and leaves harmless ones for other code and for subprocesses."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams


# Taken out of the environment, so that a subprocess that imports this module does not act as the transform too.
_OUTPUT_SCHEMA = os.environ.pop("LANCEFLOW_OUTPUT_SCHEMA", None)
_STREAMS = None if _OUTPUT_SCHEMA is None else _take_over_streams()


def serve(function: Callable[[pa.RecordBatch], Any]) -> None:
    """Calls function on each batch from the worker, until the worker has no more.

    The batch holds the step's inputs, ROW_ID and SHARD_ID. The function returns the step's outputs as a dict of
    lists, NumPy arrays or Arrow arrays, or as anything that pyarrow.table accepts. To drop, repeat or reorder rows,
    it returns ROW_ID too. An exception fails the batch, and leaves the process ready for the next.
    """
    if _STREAMS is None or _OUTPUT_SCHEMA is None:
        sys.exit("This is a lanceflow transform: declare it under `transforms` in a pipeline file, and let the worker start it.")
    source, sink = _STREAMS
    declared = pa.ipc.open_stream(base64.b64decode(_OUTPUT_SCHEMA)).schema.append(pa.field(ROW_ID, pa.uint64()))
    writer, schema = None, None
    for batch in pa.ipc.open_stream(source):
        try:
            reply = _to_batch(function(batch), declared)
        except Exception as error:
            reply = _report(error)
        if writer is None or not reply.schema.equals(schema, check_metadata=True):
            if writer is not None:
                writer.close()
            writer, schema = pa.ipc.new_stream(sink, reply.schema), reply.schema
        writer.write_batch(reply)
        sink.flush()


class _WrongResult(Exception):
    """A result that no row is to blame for, so that `on_error: skip` must not hide it."""


def _report(error: Exception) -> pa.RecordBatch:
    message = f"{type(error).__name__}: {error}"[:1000]
    if isinstance(error, _WrongResult):
        message, metadata = str(error)[:4000], {"lanceflow.severity": "contract"}
    elif isinstance(error, RetryLater):
        metadata = {"lanceflow.retry_after": f"{error.seconds:.6f}"}
    else:
        # The traceback is not printed: the worker shows one, however often the call is repeated.
        message += "\n" + "".join(traceback.format_exception(error)).rstrip()[-3000:]
        metadata = {"lanceflow.severity": "permanent" if isinstance(error, PermanentError) else "passing"}
    return pa.record_batch([], schema=pa.schema([], metadata={"lanceflow.error": message.encode(errors="replace"), **metadata}))


def _to_batch(result: Any, declared: pa.Schema) -> pa.RecordBatch:
    if not isinstance(result, Mapping):
        try:
            table = pa.table(result)
        except (TypeError, ValueError) as error:
            raise _WrongResult(f"returned {type(result).__name__}, not a dict of columns or a table") from error
        if len(set(table.column_names)) < table.num_columns:
            raise _WrongResult(f"returned two columns with one name: {', '.join(table.column_names)}")
        result = dict(zip(table.column_names, table.columns, strict=True))
    for name in declared.names[:-1]:
        if name not in result:
            raise _WrongResult(f'did not return the output column "{name}"; it returned {", ".join(map(str, result))}')
    columns = {field.name: _to_array(result[field.name], field) for field in declared if field.name in result}
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise _WrongResult(f"returned columns of different lengths: {lengths}")
    return pa.record_batch(columns)


def _to_array(values: Any, field: pa.Field) -> pa.Array:
    """Builds a column. The worker converts it to the declared type if that loses nothing, and refuses it otherwise."""
    try:
        if isinstance(values, pa.ChunkedArray):
            values = values.combine_chunks()
        elif getattr(values, "ndim", 1) > 1:
            values = _from_tensor(values)
        elif isinstance(values, str | bytes):
            raise TypeError("a column is a list of values")
        elif not isinstance(values, pa.Array):
            values = _from_python(values if hasattr(values, "__len__") else list(values), field.type)
        return values.cast(_rounded(values.type, field.type))
    except UnicodeError:
        raise  # One row's text is at fault.
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise _WrongResult(f'returned the wrong type for column "{field.name}", declared as {field.type}: {error}') from error


def _from_tensor(tensor: Any) -> pa.Array:
    values = pa.array(tensor.reshape(-1))
    for size in reversed(tensor.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def _from_python(values: Any, declared: pa.DataType) -> pa.Array:
    # Told the type, pyarrow would turn 1.5 into 1 without a word. So it is told only when it cannot infer one.
    if not _has_map(declared):
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowException):
            pass
    return pa.array(values, type=declared)


def _has_map(declared: pa.DataType) -> bool:
    return pa.types.is_map(declared) or any(_has_map(declared.field(i).type) for i in range(declared.num_fields))


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _rounded(actual: pa.DataType, declared: pa.DataType) -> pa.DataType:
    """Returns actual with each float as wide as declared, since Python has only float64."""
    if pa.types.is_floating(actual) and pa.types.is_floating(declared):
        return declared
    if _is_list(actual) and _is_list(declared):
        item = actual.value_field.with_type(_rounded(actual.value_type, declared.value_type))
        if pa.types.is_large_list(actual):
            return pa.large_list(item)
        return pa.list_(item, getattr(actual, "list_size", -1))
    if pa.types.is_struct(actual) and pa.types.is_struct(declared):
        wanted = {field.name: field.type for field in declared}
        return pa.struct([field.with_type(_rounded(field.type, wanted.get(field.name, field.type))) for field in actual])
    return actual
