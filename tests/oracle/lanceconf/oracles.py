"""The official implementations, each in a child process so that a crash or hang is an ordinary error."""

import json
import os
import select
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from .arrowio import read_arrow, write_arrow

NAMES = ("pylance", "lancedb")
PACKAGE = Path(__file__).resolve().parent


class OracleError(Exception):
    """An official implementation refused an operation, crashed or timed out."""


class Oracle:
    def __init__(self, name: str, timeout: float | None = None, quiet: bool = False) -> None:
        self.name, self.timeout, self.quiet = name, timeout, quiet
        self.worker: subprocess.Popen[str] | None = None

    def call(self, op: str, dataset: Path, data: pa.Table | None = None, **args: Any) -> int:
        """Runs one operation and returns the dataset's version afterwards."""
        with tempfile.NamedTemporaryFile(suffix=".arrow") as ipc:
            if data is not None:
                write_arrow(ipc.name, data)
            reply = self._exchange({"op": op, "dataset": str(dataset.resolve()), "data": ipc.name, **args})
        if "error" in reply:
            raise OracleError(f"{self.name} {op}: {reply['error']}")
        return int(reply["version"])

    def dump(self, dataset: Path, version: int | None = None, row_ids: bool = False) -> pa.Table:
        """Returns the dataset's rows in scan order."""
        with tempfile.TemporaryDirectory() as out:
            self.call("dump", dataset, version=version, row_ids=row_ids, out=out)
            try:
                parts = [read_arrow(p) for p in sorted(Path(out).iterdir(), key=lambda p: int(p.stem))]
                return pa.concat_tables(parts[1:] or parts)
            except pa.ArrowException as error:
                raise OracleError(f"{self.name} dump: invalid Arrow data: {error}") from error

    def close(self) -> None:
        if self.worker:
            self.worker.kill()
            self.worker.communicate()
            self.worker = None

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        worker = self.worker = self.worker or self._start()
        assert worker.stdin and worker.stdout
        print(json.dumps(request), file=worker.stdin, flush=True)
        ready = select.select([worker.stdout], [], [], self.timeout)[0]
        if ready and (line := worker.stdout.readline()):
            return dict(json.loads(line))
        self.close()
        return {"error": "crashed" if ready else "timed out"}

    def _start(self) -> "subprocess.Popen[str]":
        programs = Path(os.environ["LANCE_ORACLES"], "env", "bin")
        commands: dict[str, list[Path | str]] = {
            "pylance": [programs / "python", "-B", "-m", "lanceconf.pylance_worker"],
            "lancedb": [programs / "node", PACKAGE / "lancedb_worker.mjs"],
        }
        return subprocess.Popen(
            commands[self.name],
            env={"LANCE_LOG": "error", "LANCEDB_LOG": "error", **os.environ, "PYTHONPATH": str(PACKAGE.parent)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if self.quiet else None,
            text=True,
        )
