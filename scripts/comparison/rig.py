"""Runs wireql with one worker on the private link, and collects what it wrote."""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from . import tools
from .link import TAP, Link
from .process import Process, two_cores

PATIENCE = 30
DRAIN_SECONDS = 0.3  # The kernel hands over a partly filled block only after a timeout.
FATES = ("dropped", "shed", "late", "processed")

Row = dict[str, Any]
Result = TypeVar("Result")


def quality(row: Row) -> str:
    return str(row.get("quality", "exact"))


def drain(process: Process) -> None:
    time.sleep(DRAIN_SECONDS)
    process.await_idleness(PATIENCE)


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    stats: dict[str, Any]
    log: list[str]

    def by_second(self, query: str) -> dict[int, Row]:
        return {row["tb"]: row for row in self.rows if row["query"] == query}

    def accounts(self, sent: int) -> list[tuple[str, bool]]:
        """Each sum that must hold, and whether it does."""
        packets = self.stats["packets"]
        seen = packets["seen"]
        parts = " + ".join(f"{fate} {packets[fate]:,}" for fate in FATES)
        return [
            (f"seen {seen:,} = {parts}", seen == sum(packets[fate] for fate in FATES)),
            (f"seen {seen:,} = sent {sent:,}", seen == sent),
        ]

    def print_checks(self, sent: int) -> bool:
        """Prints the sums and wireql's own words, and gives whether the sums hold."""
        accounts = self.accounts(sent)
        for claim, holds in accounts:
            print(f"{'Holds' if holds else 'WRONG'}: {claim}")
        print("Standard error:", *self.log, sep="\n    ")
        return all(holds for _, holds in accounts)


class Rig:
    """The link, with the sender on one core and all of wireql on another."""

    def __init__(self, binary: Path, frames: Sequence[tuple[bytes, int]]) -> None:
        tools.require("ip")
        sender_core, self._tool_core = two_cores()
        self.binary, self.link = binary, Link(frames)
        os.sched_setaffinity(0, [sender_core])

    def run(self, queries: str, flags: Sequence[str], drive: Callable[[Process], Result]) -> tuple[Result, Outcome]:
        """Calls `drive` once wireql is capturing, and stops wireql when it has caught up."""
        with TemporaryDirectory() as name:
            folder = Path(name)
            query_file, stats_file = folder / "load.gsql", folder / "stats.json"
            query_file.write_text(queries)
            command = [str(self.binary), "run", str(query_file), "-i", TAP, "--threads", "1", "--format", "jsonl"]
            with Process([*command, "--stats", str(stats_file), *flags], folder, [self._tool_core]) as process:
                process.await_log("listening on", PATIENCE)
                process.await_idleness(PATIENCE)
                result = drive(process)
                drain(process)
                process.interrupt()
                process.finish(PATIENCE)
            rows = [json.loads(line) for line in (folder / "stdout").read_text().splitlines()]
            log = (folder / "stderr").read_text(errors="replace").splitlines()
            return result, Outcome(rows, json.loads(stats_file.read_text()), log)
