#!/usr/bin/env python3
"""Times the heavy-flow queries in wireql against a hand-written baseline, in alternating runs on the same trace.

    benches/races/race.py target/release/wireql backbone
    benches/races/race.py --trace backbone

The baseline always runs on one core, and the two programs must print the same answer. The last line of the output is
the median, over the pairs of runs, of wireql's wall time divided by the baseline's.

With --fifty, wireql runs queries/fifty.gsql instead, and its totals must equal those that DuckDB computed for
queries/fifty.json. That file covers the backbone trace of 24 million packets, with seeds 1 and 7.

The compiled programs and the traces (about 2.3 GB each) are cached in wireql-bench under the temporary directory.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

sys.dont_write_bytecode = True  # Keeps __pycache__ out of the checkout.

import harness  # noqa: E402

QUERIES_DIR = harness.RACES_DIR / "queries"


def query_totals(output: str) -> dict[str, list[int]]:
    """Returns the number of rows, the sum of packets and the sum of bytes of each query that printed a row."""
    totals: dict[str, list[int]] = {}
    for line in output.splitlines():
        row = json.loads(line)
        rows, packets, octets = totals.get(row["query"], [0, 0, 0])
        totals[row["query"]] = [rows + 1, packets + row["packets"], octets + row["bytes"]]
    return totals


def check_fifty_queries(output: str, trace: Path) -> None:
    expected = json.loads((QUERIES_DIR / "fifty.json").read_text()).get(trace.stem)
    if expected is None:
        sys.exit(f"fifty.json has no totals for the trace {trace.stem}")
    if query_totals(output) != expected:
        sys.exit("wireql's totals differ from those in fifty.json")


def check_against_baseline(pairs: Sequence[harness.Pair]) -> None:
    for pair in pairs:
        actual = pair.wireql.output.split()[1:]  # Only wireql prints a header line.
        expected = pair.baseline.output.split()
        if actual != expected:
            sys.exit(f"wrong answer: {actual}, expected {expected}")


def main() -> None:
    parser = harness.argument_parser(__doc__, ["backbone", "flood", "skew"], default_runs=11)
    add = parser.add_argument
    add("--fifty", action="store_true", help="run fifty aggregations in place of the heavy-flow queries")
    add("--packets", type=int, default=24_000_000, metavar="N", help="packets in the trace (default: %(default)s)")
    options = harness.parse_arguments(parser, sys.argv[1:])
    trace = harness.heavy_flow_trace(options.trace or options.kind, options.packets, options.seed)
    if options.trace:
        print(trace)
        return

    queries = [f"{QUERIES_DIR}/fifty.gsql"] if options.fifty else [f"{QUERIES_DIR}/pairs.gsql", "--format", "csv"]
    wireql = [options.binary, "run", *queries, "-r", trace, "--threads", str(options.cores)]
    baseline = [harness.compiled("baselines/heavy_flows.rs"), trace]
    harness.timed_pair(wireql, options.cores, baseline)  # Warms the page cache.
    pairs = [harness.timed_pair(wireql, options.cores, baseline) for _ in range(options.runs)]

    if options.fifty:
        check_fifty_queries(pairs[0].wireql.output, trace)
    else:
        check_against_baseline(pairs)
    peak_mib = harness.wireql_peak_mib(pairs)
    if options.max_mib and peak_mib > options.max_mib:
        sys.exit(f"peak memory {peak_mib:.0f} MiB exceeds --max-mib")

    harness.print_timings(pairs, options.packets)
    ratio = harness.median_ratio(pairs)
    workload = f"{options.kind}, fifty queries" if options.fifty else options.kind
    print(f"{workload}, {options.cores} core(s): {ratio:.2f}x the baseline's time")
    if options.at_most is not None and ratio > options.at_most:
        sys.exit(1)


if __name__ == "__main__":
    main()
