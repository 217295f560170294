"""Print pylance's median seconds to scan, and to take random rows from, each dataset: reads.py URI..."""

import json
import random
import statistics
import sys
import time
from collections.abc import Callable

import lance


def scan(dataset: lance.LanceDataset, _: list[int]) -> None:
    for _batch in dataset.to_batches(batch_readahead=2, fragment_readahead=2, io_buffer_size=256 << 20):
        pass


def take(dataset: lance.LanceDataset, rows: list[int]) -> None:
    dataset.take(rows)


def medians(datasets: list[lance.LanceDataset], read: Callable[[lance.LanceDataset, list[int]], None], runs: int) -> list[float]:
    """Read the datasets in turn, after one round that warms the caches."""
    rng, count = random.Random(1), datasets[0].count_rows()
    times: list[list[float]] = [[] for _ in datasets]
    for _ in range(1 + runs):
        rows = sorted(rng.sample(range(count), min(count, 1000)))
        for dataset, measured in zip(datasets, times, strict=True):
            start = time.perf_counter()
            read(dataset, rows)
            measured.append(time.perf_counter() - start)
    return [statistics.median(measured[1:]) for measured in times]


if __name__ == "__main__":
    opened = [lance.dataset(uri) for uri in sys.argv[1:]]
    print(json.dumps({"scan": medians(opened, scan, 3), "take": medians(opened, take, 21)}))
