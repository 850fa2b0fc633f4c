"""How each tool is set up for the job, and how to read what it counted.

Each function takes a new folder for the files of one run, in which `stdout` and `stderr` are the tool's.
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

from . import Failure
from .traffic import Census

DEBIAN_PACKAGES = {
    "ip": "iproute2",
    "nfdump": "nfdump",
    "nfpcapd": "nfdump",
    "pmacctd": "pmacct",
    "tcpdump": "tcpdump",
    "tshark": "tshark",
}
BUFFER_MIB = 32  # wireql's default ring.
TCP_FILTER = "tcp or (vlan and tcp)"


@dataclass(frozen=True)
class Tally:
    counted: int
    expected: int

    @property
    def loss(self) -> float:
        return 1 - self.counted / self.expected if self.expected else 0.0


@dataclass(frozen=True)
class Job:
    command: list[str]
    # Once the command has ended, holds what it counted against the traffic that it was given.
    tally: Callable[[Census], Tally]
    # What the tool logs once it is capturing.
    ready: str = "listening on"


def require(*programs: str) -> None:
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    if missing := [program for program in programs if not shutil.which(program)]:
        packages = " ".join(sorted({DEBIAN_PACKAGES[program] for program in missing}))
        raise Failure(f"{', '.join(missing)} not found. On Debian: sudo apt-get install {packages}")


def output(*command: str) -> str:
    """What a short, untimed command prints."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise Failure(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


def versions(*programs: str) -> str:
    def version(program: str) -> str:
        flag = "-V" if program in ("pmacctd", "nfpcapd") else "--version"
        found = re.search(r"\d+\.\d+\.\d+", output(program, flag))
        return f"{program} {found[0] if found else '(unknown version)'}"

    return ", ".join(map(version, programs))


def _number(pattern: str, text: str) -> int:
    if not (found := re.search(pattern, text, re.MULTILINE)):
        raise Failure(f"found no count like `{pattern}` in: {text.strip()}")
    return int(found[1])


def wireql(binary: Path, flags: Sequence[str], folder: Path) -> Job:
    stats_file = folder / "stats.json"

    def tally(traffic: Census) -> Tally:
        stats = json.loads(stats_file.read_text())
        if discarded := stats["rows"]["discarded"]:
            print(f"warning: wireql counted packets, and then discarded {discarded:,} partial rows", file=sys.stderr)
        # `seen` includes what was dropped, so it equals the TCP total only when a filter has turned the rest away.
        expected = traffic.tcp if stats["packets"]["seen"] == traffic.tcp else traffic.packets
        return Tally(stats["packets"]["processed"], expected)

    return Job([str(binary), "run", "heavy_flows", *flags, "--stats", str(stats_file)], tally)


def _pmacctd(source: dict[str, object], folder: Path) -> Job:
    rows, settings_file = folder / "flows.csv", folder / "pmacctd.conf"
    settings = source | {
        "pcap_filter": TCP_FILTER,
        "plugins": "print",
        "aggregate": "src_host,dst_host",
        "print_history": "1m",
        "print_history_roundoff": "m",
        "print_output": "csv",
        "print_output_file": rows,
        "print_output_file_append": "true",
        # A prime, as the manual asks, with room for ten times as many groups. More buckets were no faster.
        "print_cache_entries": 65537,
        # The built-in queue overruns unless it can hold most of the file, and at that size it is slower.
        "plugin_pipe_zmq": "true",
    }
    settings_file.write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))

    def tally(traffic: Census) -> Tally:
        if not rows.exists():
            return Tally(0, traffic.tcp)
        with rows.open() as file:
            return Tally(sum(int(row["PACKETS"]) for row in csv.DictReader(file)), traffic.tcp)

    return Job(["pmacctd", "-f", str(settings_file)], tally, ready="cache entries=")


def pmacctd_on_file(capture: Path, folder: Path) -> Job:
    # The manual's profile for more than 250,000 packets a second.
    return _pmacctd({"pcap_savefile": capture, "plugin_pipe_zmq_profile": "xlarge"}, folder)


def pmacctd_live(interface: str, folder: Path) -> Job:
    # A buffer waits until it is full, so the next size up would put off 10 MB of work until the measuring is over.
    return _pmacctd({"pcap_interface": interface, "plugin_pipe_zmq_profile": "large"}, folder)


def nfpcapd(capture: Path, folder: Path) -> Job:
    """Its nearest job is to write uncompressed flow records, a file a minute. Summing them by pair is not timed."""
    flows = folder / "flows"
    flows.mkdir()

    def tally(traffic: Census) -> Tally:
        return Tally(_number(r"^Packets: (\d+)", output("nfdump", "-R", str(flows), "-I")), traffic.tcp)

    return Job(["nfpcapd", "-r", str(capture), "-w", str(flows), "-t", "60", "-e", "60,60", TCP_FILTER], tally)


def tshark(packets: int, capture: Path, folder: Path) -> Job:
    """Its nearest job is to count the IPv4 packets of each pair over the whole time."""

    def tally(traffic: Census) -> Tally:
        # A row ends in the total's frames, bytes and unit, then the start and the duration.
        rows = (line.split() for line in (folder / "stdout").read_text().splitlines() if "<->" in line)
        return Tally(sum(int(re.sub(r"\D", "", row[-5])) for row in rows), traffic.ipv4)

    # Addresses are all that the job needs, so it is spared names, a display filter and everything above IP.
    spared = ["-n", "--disable-protocol", "tcp", "--disable-protocol", "udp"]
    return Job(["tshark", "-r", str(capture), "-c", str(packets), *spared, "-q", "-z", "conv,ip"], tally)


def tcpdump(interface: str, flags: Sequence[str], folder: Path) -> Job:
    def tally(traffic: Census) -> Tally:
        return Tally(_number(r"^(\d+) packets? captured", (folder / "stderr").read_text()), traffic.packets)

    # A change of user would cancel the signal that ends it with this script.
    command = ["tcpdump", "-i", interface, "-Z", "root", "-B", str(BUFFER_MIB << 10), *flags, "-w", "/dev/null"]
    return Job(command, tally)
