"""How `treepo bench` talks to a peer: the setup as an argument, then orders and replies as JSON lines.

Import this first: it sets what the libraries read as they load.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

SETUP = SimpleNamespace(**json.loads(sys.argv[1]))
REPLIES = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # libraries print

if SETUP.threads:
    os.environ["OMP_NUM_THREADS"] = str(SETUP.threads)
if SETUP.avx2:
    os.environ.update(ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2")


def dtypes() -> list[str]:
    """Returns the precisions to try, the likeliest first: PyTorch's bf16 is slow where no instruction multiplies it."""
    if SETUP.avx2:
        return ["float32"]
    with suppress(OSError):
        if SETUP.device == "cpu" and "bf16" not in Path("/proc/cpuinfo").read_text():
            return ["float32", "bfloat16"]
    return ["bfloat16"]


DTYPES = dtypes()


@dataclass
class Order:
    """At each depth, each prompt has so many paths, which split their parents evenly and gain a segment."""

    kind: str
    setting: str
    prompts: list[list[int]]
    widths: list[int]
    segment: int
    warm: bool  # the prompts are read before the clock starts


class Clock:
    """Runs from its making, or from the last call of `start`, until the order is done or `stop` is called."""

    def __init__(self) -> None:
        self.start()
        self.seconds = 0.0

    def start(self) -> None:
        self.began = time.perf_counter()

    def stop(self) -> None:
        self.seconds = self.seconds or time.perf_counter() - self.began


def peak_memory() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0


def serve(version: str, one: list[str], many: list[str], run: Callable[[Order, Clock], None]) -> None:
    """Offers the settings to try for one sequence and for many, and carries out orders until there are no more."""
    print(json.dumps({"version": version, "settings": {"one": one, "many": many}}), file=REPLIES)
    for line in sys.stdin:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # forget the peak of other settings
        order, clock = Order(**json.loads(line)), Clock()
        run(order, clock)
        clock.stop()
        print(json.dumps({"seconds": clock.seconds, "memory": peak_memory()}), file=REPLIES)
