"""Configures each tool for the comparison, and reads how many packets it counted.

Each `*_job` function takes a new directory for the files of one run. `Process` writes the tool's output to the files
`stdout` and `stderr` in that directory.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import BenchmarkError
from .traffic import PacketCounts

DEBIAN_PACKAGES = {
    "ip": "iproute2",
    "nfdump": "nfdump",
    "nfpcapd": "nfdump",
    "pmacctd": "pmacct",
    "tcpdump": "tcpdump",
    "tshark": "tshark",
}
RING_KIB = 32 * 1024  # The size of wireql's default ring.
TCP_FILTER = "tcp or (vlan and tcp)"


@dataclass(frozen=True)
class CountCheck:
    """The number of packets that a tool counted, and the number that it should have counted."""

    counted: int
    expected: int

    @property
    def loss(self) -> float:
        return 1 - self.counted / self.expected if self.expected else 0.0


@dataclass(frozen=True)
class Job:
    """One run of a tool."""

    command: list[str]
    # After the command has exited, this function compares the tool's count with the traffic that it was given.
    check_count: Callable[[PacketCounts], CountCheck]
    # The text that the tool logs once it is capturing.
    ready_message: str = "listening on"


def require(*programs: str) -> None:
    """Adds the sbin directories to PATH, and raises an error that names the packages of any missing programs."""
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    if missing := [program for program in programs if not shutil.which(program)]:
        packages = " ".join(sorted({DEBIAN_PACKAGES[program] for program in missing}))
        raise BenchmarkError(f"{', '.join(missing)} not found. On Debian: sudo apt-get install {packages}")


def command_output(*command: str) -> str:
    """Runs a short command that is not timed, and returns its standard output."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise BenchmarkError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


def format_versions(*programs: str) -> str:
    def name_and_version(program: str) -> str:
        flag = "-V" if program in ("pmacctd", "nfpcapd") else "--version"
        match = re.search(r"\d+\.\d+\.\d+", command_output(program, flag))
        return f"{program} {match[0] if match else '(unknown version)'}"

    return ", ".join(name_and_version(program) for program in programs)


def _parse_count(pattern: str, text: str) -> int:
    """Returns the number that the pattern's first group matches."""
    match = re.search(pattern, text, re.MULTILINE)
    if not match:
        raise BenchmarkError(f"found no count that matches `{pattern}` in: {text.strip()}")
    return int(match[1])


def wireql_job(binary: Path, flags: Sequence[str], directory: Path) -> Job:
    stats_file = directory / "stats.json"

    def check_count(traffic: PacketCounts) -> CountCheck:
        stats = json.loads(stats_file.read_text())
        if discarded := stats["rows"]["discarded"]:
            print(f"warning: wireql counted packets, and then discarded {discarded:,} partial rows", file=sys.stderr)
        # `seen` includes dropped packets, so it equals the TCP count only if a filter rejected all other packets.
        expected = traffic.tcp if stats["packets"]["seen"] == traffic.tcp else traffic.total
        return CountCheck(stats["packets"]["processed"], expected)

    return Job([str(binary), "run", "heavy_flows", *flags, "--stats", str(stats_file)], check_count)


def _pmacctd_job(input_config: dict[str, object], directory: Path) -> Job:
    output_file = directory / "flows.csv"
    config_file = directory / "pmacctd.conf"
    config = input_config | {
        "pcap_filter": TCP_FILTER,
        "plugins": "print",
        "aggregate": "src_host,dst_host",
        "print_history": "1m",
        "print_history_roundoff": "m",
        "print_output": "csv",
        "print_output_file": output_file,
        "print_output_file_append": "true",
        # The manual recommends a prime. The cache holds ten times this many groups, and more buckets were no faster.
        "print_cache_entries": 65537,
        # The built-in queue overruns unless it can hold most of the file, and at that size it is slower than ZeroMQ.
        "plugin_pipe_zmq": "true",
    }
    config_file.write_text("".join(f"{key}: {value}\n" for key, value in config.items()))

    def check_count(traffic: PacketCounts) -> CountCheck:
        if not output_file.exists():
            return CountCheck(0, traffic.tcp)
        with output_file.open() as file:
            return CountCheck(sum(int(row["PACKETS"]) for row in csv.DictReader(file)), traffic.tcp)

    return Job(["pmacctd", "-f", str(config_file)], check_count, ready_message="cache entries=")


def pmacctd_file_job(capture: Path, directory: Path) -> Job:
    # The manual recommends this profile for more than 250,000 packets per second.
    return _pmacctd_job({"pcap_savefile": capture, "plugin_pipe_zmq_profile": "xlarge"}, directory)


def pmacctd_live_job(interface: str, directory: Path) -> Job:
    # pmacctd processes a buffer only when it is full, so `xlarge` would defer 10 MB of work past the measurement.
    return _pmacctd_job({"pcap_interface": interface, "plugin_pipe_zmq_profile": "large"}, directory)


def nfpcapd_job(capture: Path, directory: Path) -> Job:
    """Writes uncompressed flow records to one file per minute, which is the closest that nfpcapd comes to the task.

    Summing the records by address pair is not timed.
    """
    flows_dir = directory / "flows"
    flows_dir.mkdir()

    def check_count(traffic: PacketCounts) -> CountCheck:
        summary = command_output("nfdump", "-R", str(flows_dir), "-I")
        return CountCheck(_parse_count(r"^Packets: (\d+)", summary), traffic.tcp)

    command = ["nfpcapd", "-r", str(capture), "-w", str(flows_dir), "-t", "60", "-e", "60,60", TCP_FILTER]
    return Job(command, check_count)


def tshark_job(max_packets: int, capture: Path, directory: Path) -> Job:
    """Counts each address pair's IPv4 packets over the whole capture, the closest that tshark comes to the task."""

    def check_count(traffic: PacketCounts) -> CountCheck:
        # A row's last five fields are the total frames, the total bytes and their unit, the start and the duration.
        rows = (line.split() for line in (directory / "stdout").read_text().splitlines() if "<->" in line)
        return CountCheck(sum(int(re.sub(r"\D", "", row[-5])) for row in rows), traffic.ipv4)

    # The task needs only addresses, so tshark runs without name resolution, a display filter or dissectors above IP.
    fast_flags = ["-n", "--disable-protocol", "tcp", "--disable-protocol", "udp"]
    return Job(["tshark", "-r", str(capture), "-c", str(max_packets), *fast_flags, "-q", "-z", "conv,ip"], check_count)


def tcpdump_job(interface: str, flags: Sequence[str], directory: Path) -> Job:
    def check_count(traffic: PacketCounts) -> CountCheck:
        log = (directory / "stderr").read_text()
        return CountCheck(_parse_count(r"^(\d+) packets? captured", log), traffic.total)

    # tcpdump stays root, because changing user would clear the signal that stops it when this script dies.
    command = ["tcpdump", "-i", interface, "-Z", "root", "-B", str(RING_KIB), *flags, "-w", "/dev/null"]
    return Job(command, check_count)
