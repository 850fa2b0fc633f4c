#!/usr/bin/env python3
"""Times twenty shipped query sets against hand-written detectors, in alternating runs on the same trace.

    benches/races/race_detectors.py target/release/wireql siege [-- WIREQL_FLAG...]
    benches/races/race_detectors.py --trace siege

The baseline always runs on one core. The script fails unless wireql:

  - raises an alert for the right address for each attack in the trace,
  - raises each flood's alert within --flood-within seconds of the flood's start,
  - raises each alert for as many keys as the baseline does, and
  - agrees with the baseline on the largest value of each top list.

The script prints the delay from each attack's start to the time of its alert. The last line of the output is the
median, over the pairs of runs, of wireql's wall time divided by the baseline's.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True  # Keeps __pycache__ out of the checkout.

import harness  # noqa: E402

QUERY_SETS = """
    heavy_flows top_talkers top_destinations top_server_names host_flood carpet_bombing syn_flood reflection icmp_flood
    fragment_flood spoofing address_scan port_scan ssh_guessing dns_tunnel nxdomain_burst open_resolver
    blocklist_contact sudden_change blind_sensor
""".split()
FLOOD_ALERTS = {"syn_flood", "reflection", "carpet_bombing", "icmp_flood", "fragment_flood"}
# Each top list, and the column by which it is ordered.
TOP_LISTS = {"top_talkers": "bytes", "top_destinations": "packets", "top_server_names": "requests"}
ALERT_KEY_FIELDS = ("srcIP", "destIP", "subnet", "srcMAC")

Record = dict[str, Any]


def summarise(rows: list[Record], raised: list[Record]) -> dict[str, int | None]:
    """Returns the figures that the baseline prints: each alert's number of keys, and each top list's largest value."""
    keys: defaultdict[str, set[object]] = defaultdict(set)
    for event in raised:
        keys[event["alert"]].add(tuple(str(event.get(field)) for field in ALERT_KEY_FIELDS))
    for row in rows:
        if row["query"] == "persistent_heavy_flow":
            keys["persistent_heavy_flow"].add(row["srcIP"])

    summary: dict[str, int | None] = {alert: len(alert_keys) for alert, alert_keys in keys.items()}
    for name, column in TOP_LISTS.items():
        summary[name] = max((row[column] for row in rows if row["query"] == name), default=None)
    return summary


def compare_with_baseline(summary: dict[str, int | None], baseline_output: str) -> list[str]:
    """Returns a message for each figure on which wireql and the baseline disagree."""
    expected = {}
    for line in baseline_output.split():
        name, value = line.split(",")
        expected[name] = int(value)
    return [
        f"{name}: {summary.get(name)}, expected {expected.get(name)}"
        for name in sorted({*summary, *expected})
        if summary.get(name) != expected.get(name)
    ]


def mentions_address(event: Record, address: str) -> bool:
    """Returns true if any field of the event is the address, with or without a prefix length."""
    return any(str(value).split("/")[0] == address for value in event.values())


def check_attacks(raised: list[Record], attack_list: str, max_flood_delay: float) -> list[str]:
    """Prints the delay of each attack's alert, and returns a message for each alert that is missing or too late."""
    failures = []
    for line in attack_list.split():
        alert, address, first_second = line.split(",")
        matches = [event for event in raised if event["alert"] == alert and mentions_address(event, address)]
        if not matches:
            failures.append(f"{alert} was not raised for {address}")
            continue
        raised_at = datetime.fromisoformat(matches[0]["time"].replace("Z", "+00:00")).timestamp()
        delay = raised_at - int(first_second)
        print(f"{alert:16} raised after {delay:5.1f} s")
        if alert in FLOOD_ALERTS and delay > max_flood_delay:
            failures.append(f"{alert} took {delay:.0f} s")
    return failures


def split_at_double_dash(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Returns the arguments for this script, and the arguments after `--`, which are passed to wireql."""
    if "--" not in arguments:
        return arguments, []
    index = arguments.index("--")
    return arguments[:index], arguments[index + 1 :]


def count_packets(trace: Path) -> int:
    command: harness.Command = [harness.compiled("baselines/heavy_flows.rs"), trace, "--floor"]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    arguments, wireql_flags = split_at_double_dash(sys.argv[1:])
    parser = harness.argument_parser(__doc__, ["edge", "siege"], default_runs=5)
    add = parser.add_argument
    add("--queries", type=Path, metavar="DIR", help="run the query files in this directory, not the built-in sets")
    add("--flood-within", type=float, default=10, metavar="SECONDS", help="a flood alert's maximum delay (default: 10)")
    options = harness.parse_arguments(parser, arguments)
    trace = harness.detector_trace(options.trace or options.kind, options.seed)
    if options.trace:
        print(trace)
        return

    packets = count_packets(trace)  # This also warms the page cache.
    query_sets = [options.queries / f"{name}.gsql" if options.queries else name for name in QUERY_SETS]
    wireql = [options.binary, "run", *query_sets, "-r", trace, "--table", f"home={harness.home_table()}"]
    wireql += ["--threads", str(options.cores)]
    baseline = [harness.compiled("baselines/detectors.rs"), trace]
    pairs = []
    for _ in range(options.runs):
        with tempfile.NamedTemporaryFile("r") as events_file:
            command = [*wireql, "--events", events_file.name, *wireql_flags]
            pairs.append(harness.timed_pair(command, options.cores, baseline))
            events = [json.loads(line) for line in events_file]

    # The answers are checked on the last pair.
    rows = [json.loads(line) for line in pairs[-1].wireql.output.splitlines()]
    raised = [event for event in events if event.get("state") == "raised" and event["alert"] in QUERY_SETS]
    failures = compare_with_baseline(summarise(rows, raised), pairs[-1].baseline.output)
    failures += check_attacks(raised, harness.attack_list(trace).read_text(), options.flood_within)

    harness.print_timings(pairs, packets)
    ratio = harness.median_ratio(pairs)
    peak_mib = harness.wireql_peak_mib(pairs)
    result = f"{ratio:.2f}x the baseline's time, in {peak_mib:.0f} MiB"
    print("; ".join([f"{options.kind}, all detectors, {options.cores} core(s): {result}", *failures]))
    is_too_slow = options.at_most is not None and ratio > options.at_most
    is_too_large = options.max_mib is not None and peak_mib > options.max_mib
    if failures or is_too_slow or is_too_large:
        sys.exit(1)


if __name__ == "__main__":
    main()
