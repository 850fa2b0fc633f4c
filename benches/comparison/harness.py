"""Runs wireql with one worker on the private link, and collects its output."""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from . import tools
from .link import CAPTURE_INTERFACE, Link
from .process import Process, sender_and_tool_cores
from .traffic import Frame

TIMEOUT_SECONDS = 30
DRAIN_SECONDS = 0.3  # The kernel delivers a partly filled ring block only after a timeout.
# wireql counts every packet that it sees in exactly one of these counters.
OUTCOME_COUNTERS = ("dropped", "shed", "late", "processed")

Row = dict[str, Any]
Result = TypeVar("Result")


def row_quality(row: Row) -> str:
    return str(row.get("quality", "exact"))


def wait_until_drained(wireql: Process) -> None:
    """Waits until wireql has processed all the packets that were sent."""
    time.sleep(DRAIN_SECONDS)
    wireql.wait_until_idle(TIMEOUT_SECONDS)


@dataclass(frozen=True)
class Output:
    """The rows, the `--stats` file and the log lines of one run of wireql."""

    rows: list[Row]
    stats: dict[str, Any]
    log: list[str]

    def rows_by_second(self, query: str) -> dict[int, Row]:
        """Returns the rows of a query that emits one row per second."""
        return {row["tb"]: row for row in self.rows if row["query"] == query}

    def check_counters(self, packets_sent: int) -> bool:
        """Prints the equations that the packet counters must satisfy, and wireql's log. Returns true if they hold."""
        counters = self.stats["packets"]
        seen = counters["seen"]
        terms = " + ".join(f"{name} {counters[name]:,}" for name in OUTCOME_COUNTERS)
        equations = {
            f"seen {seen:,} = {terms}": seen == sum(counters[name] for name in OUTCOME_COUNTERS),
            f"seen {seen:,} = sent {packets_sent:,}": seen == packets_sent,
        }
        for equation, holds in equations.items():
            print(f"{'OK' if holds else 'WRONG'}: {equation}")
        print("Standard error:", *self.log, sep="\n    ")
        return all(equations.values())


class Harness:
    """The private link, with the sender pinned to one core and all of wireql's threads pinned to another."""

    def __init__(self, binary: Path, frames: Sequence[Frame]) -> None:
        tools.require("ip")
        sender_core, self._wireql_core = sender_and_tool_cores()
        self.binary = binary
        self.link = Link(frames)
        os.sched_setaffinity(0, [sender_core])

    def run(self, queries: str, flags: Sequence[str], send: Callable[[Process], Result]) -> tuple[Result, Output]:
        """Starts wireql, calls `send` once wireql is capturing, and stops wireql when it has caught up.

        Returns the result of `send`, and wireql's output.
        """
        with TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            query_file = directory / "load.gsql"
            stats_file = directory / "stats.json"
            query_file.write_text(queries)
            command = [str(self.binary), "run", str(query_file), "-i", CAPTURE_INTERFACE, "--threads", "1"]
            command += ["--format", "jsonl", "--stats", str(stats_file), *flags]
            with Process(command, directory, [self._wireql_core]) as wireql:
                wireql.wait_for_log("listening on", TIMEOUT_SECONDS)
                wireql.wait_until_idle(TIMEOUT_SECONDS)
                result = send(wireql)
                wait_until_drained(wireql)
                wireql.interrupt()
                wireql.wait_for_success(TIMEOUT_SECONDS)
            rows = [json.loads(line) for line in (directory / "stdout").read_text().splitlines()]
            log = (directory / "stderr").read_text(errors="replace").splitlines()
            return result, Output(rows, json.loads(stats_file.read_text()), log)
