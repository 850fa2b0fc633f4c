"""Formats and prints progress messages and result tables."""

import sys
from collections.abc import Sequence
from statistics import median

from .tools import CountCheck


def print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def format_median_ratio(values: Sequence[float], references: Sequence[float]) -> str:
    """Formats the median of the ratios within each round. Pairing by round cancels the machine's drift."""
    # The inputs are differences of noisy times, so a run that is too short can produce zero or a negative number.
    if min(*values, *references) <= 0:
        return "-"
    return f"{median(value / reference for value, reference in zip(values, references, strict=True)):.2f}"


def format_count_checks(checks: Sequence[CountCheck]) -> str:
    """Describes the run with the worst count, because a median would hide a loss."""
    mismatches = [check for check in checks if check.counted != check.expected]
    if not mismatches:
        return "exact"
    worst = max(mismatches, key=lambda check: abs(check.counted - check.expected))
    direction = "LOST" if worst.counted < worst.expected else "OVER by"
    return f"{direction} up to {abs(worst.expected - worst.counted):,} in {len(mismatches)} of {len(checks)} runs"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table that also lines up in a terminal.

    The first and last columns hold text and are aligned left. The other columns hold numbers and are aligned right.
    """
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    print()
    for row in (headings, ["-" * width for width in widths], *rows):
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        cells[0] = row[0].ljust(widths[0])
        cells[-1] = row[-1].ljust(widths[-1])
        print(f"| {' | '.join(cells)} |")
    print()
