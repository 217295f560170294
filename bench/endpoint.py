"""A model server on loopback that answers in 50 ms and enforces a rate limit, and how much of that limit lanceflow uses."""

import base64
import json
import shutil
import socket
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from jobs import Bench

LATENCY = 0.05
# Each text is 400 bytes, which the server counts as 100 tokens, and lanceflow first guesses at 134.
TEXT_BYTES, TEXT_TOKENS, WIDTH = 400, 100, 768
VECTOR = base64.b64encode(bytes(4 * WIDTH)).decode()


@dataclass
class Case:
    name: str
    transform: str
    # The limit, on requests or tokens, and whether lanceflow is told of it.
    unit: str
    per_minute: int
    is_declared: bool
    rows_per_minute: int


CASES = [
    Case("Embeddings, `requests_per_minute: 3000`", "openai_embeddings", "requests", 3000, True, 3000 * 32),
    Case("Embeddings, `tokens_per_minute: 5000000`", "openai_embeddings", "tokens", 5_000_000, True, 5_000_000 // TEXT_TOKENS),
    Case("Chat, `requests_per_minute: 6000`", "openai_chat", "requests", 6000, True, 6000),
    Case("Chat, the same limit undeclared", "openai_chat", "requests", 6000, False, 6000),
]


class Server(ThreadingHTTPServer):
    """Its allowance starts empty at the first request, and saves up one second's worth at most."""

    request_queue_size = 128

    def __init__(self, case: Case) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.case, self.rate, self.lock = case, case.per_minute / 60, threading.Lock()
        self.first = self.last = self.paid_until = 0.0
        self.spent = self.refused = 0

    def admit(self, tokens: int) -> float:
        """Charge a request, or return the seconds that it has to wait."""
        cost = tokens if self.case.unit == "tokens" else 1
        with self.lock:
            now = time.monotonic()
            if not self.first:
                self.first, self.paid_until = now, now - LATENCY * 2  # which forgives the jitter of a connection's start
            if self.paid_until > now:
                self.refused += 1
                return self.paid_until - now
            self.paid_until, self.last, self.spent = max(self.paid_until, now - 1) + cost / self.rate, now, self.spent + cost
            return 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def do_POST(self) -> None:
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("input")
        tokens = TEXT_TOKENS * len(texts or [""])
        reply: dict[str, Any] = {"usage": {"total_tokens": tokens}}
        if wait := self.server.admit(tokens):
            reply = {"error": {"code": "rate_limit_exceeded", "message": "Rate limit reached"}}
        elif texts:
            reply["data"] = [{"index": i, "embedding": VECTOR} for i in range(len(texts))]
        else:
            reply["choices"] = [{"finish_reason": "stop", "message": {"content": '{"out": true}'}}]
        body = json.dumps(reply).encode()
        time.sleep(LATENCY)
        self.send_response(429 if wait else 200)
        if wait:
            self.send_header("Retry-After-Ms", f"{1000 * wait:.1f}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def use_of_limit(bench: Bench, case: Case) -> tuple[float, float, float, float]:
    """Return the share of the allowance used while calling, that of the whole run, the refusals and the CPU."""
    rows = max(round(case.rows_per_minute * bench.scale / 2), 64)
    source, target = bench.scratch / "texts.jsonl", bench.scratch / "answers.lance"
    with source.open("w") as file:
        file.writelines(json.dumps({"text": str(row).ljust(TEXT_BYTES, "x")}) + "\n" for row in range(rows))
    shutil.rmtree(target, ignore_errors=True)
    with Server(case) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint: dict[str, Any] = {"base_url": f"http://127.0.0.1:{server.server_port}/v1"}
        if case.is_declared:
            endpoint[f"{case.unit}_per_minute"] = case.per_minute
        output = {"name": "out", "type": "bool" if case.transform == "openai_chat" else f"fixed_size_list<float32, {WIDTH}>"}
        step = {"map": {"transform": "model", "params": {"model": "bench"}, "outputs": [output]}}
        stage = {"read": {"uri": source, "num_shards": 1}, "steps": [step], "write": {"uri": target}}
        cost = bench.run_stage(stage, transforms={"model": {case.transform: endpoint}})
        server.shutdown()
    result = bench.last_result()
    if (result["rows_written"], result["tokens"]) != (rows, rows * TEXT_TOKENS):
        raise SystemExit(f"{case.name}: {rows} rows gave {result}")
    needed = server.spent / server.rate
    return needed / (server.last + LATENCY - server.first), needed / cost.wall, server.refused, cost.cpu
