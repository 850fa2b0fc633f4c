"""Prints progress and tables."""

import sys
from collections.abc import Sequence
from statistics import median

from .tools import Tally


def progress(words: str) -> None:
    print(words, file=sys.stderr, flush=True)


def ratio(pairs: Sequence[tuple[float, float]]) -> str:
    """The median of each round's own ratio, which cancels the machine's drift."""
    # These are differences of noisy times, so a run that is too short can give zero or less.
    if any(min(pair) <= 0 for pair in pairs):
        return "-"
    return f"{median(mine / reference for mine, reference in pairs):.2f}"


def verdict(tallies: Sequence[Tally]) -> str:
    """Names the worst run, since a median would hide a loss."""
    wrong = [tally for tally in tallies if tally.counted != tally.expected]
    if not wrong:
        return "exact"
    worst = max(wrong, key=lambda tally: abs(tally.counted - tally.expected))
    what = "LOST" if worst.counted < worst.expected else "OVER by"
    return f"{what} up to {abs(worst.expected - worst.counted):,} in {len(wrong)} of {len(tallies)} runs"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown that also lines up on a terminal. The first and last columns are words, and the rest numbers."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    print()
    for row in (headings, ["-" * width for width in widths], *rows):
        cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=True)]
        cells[0], cells[-1] = row[0].ljust(widths[0]), row[-1].ljust(widths[-1])
        print(f"| {' | '.join(cells)} |")
    print()
