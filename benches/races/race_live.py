#!/usr/bin/env python3
"""Compares the CPU time per packet and the memory of wireql and FastNetMon on a live link.

    sudo benches/races/race_live.py target/release/wireql

The script replays 25 seconds of the siege trace, including its SYN flood, to each tool in turn over a veth pair in a
private network namespace. The sender cannot keep up with the trace's rate, so the script does not measure how soon
each tool alerts.

The script needs root, and the Debian packages fastnetmon, tcpreplay, tshark and iproute2.
"""

import argparse
import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.dont_write_bytecode = True  # Keeps __pycache__ out of the checkout.

import harness  # noqa: E402

CLONE_NEWNET = 0x40000000
SEND_INTERFACE = "va"
CAPTURE_INTERFACE = "vb"
TRACE_SEED = 7
# The Unix times that bound the excerpt. The SYN flood starts five seconds into it.
EXCERPT_START = 1_700_000_125
EXCERPT_END = 1_700_000_150
STARTUP_SECONDS = 4
# The measurement continues until the last connection attempts have timed out.
DRAIN_SECONDS = 11
FASTNETMON_CONFIG = """\
disable_usage_report = on
enable_ban = on
ban_for_pps = on
threshold_pps = 100000
process_incoming_traffic = on
process_outgoing_traffic = on
networks_list_path = {home_table}
mirror_afpacket = on
interfaces = {interface}
af_packet_read_packet_length_from_ip_header = on
average_calculation_time = 5
enable_connection_tracking = on
monitor_local_ip_addresses = off
notify_script_path = /bin/true
pid_path = {directory}/pid
cli_stats_file_path = {directory}/stats
cli_stats_ipv6_file_path = {directory}/stats6
"""


def create_private_link() -> None:
    """Moves this process into a new network namespace, and creates the veth pair there."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("creating a network namespace needs root")
    subprocess.run(["ip", "link", "add", SEND_INTERFACE, "type", "veth", "peer", "name", CAPTURE_INTERFACE], check=True)
    for interface in ("lo", SEND_INTERFACE, CAPTURE_INTERFACE):
        subprocess.run(["ip", "link", "set", interface, "up"], check=True)


def siege_excerpt() -> Path:
    excerpt = harness.CACHE_DIR / "siege-part.pcap"
    if not excerpt.exists():
        trace = harness.detector_trace("siege", TRACE_SEED)
        time_range = ["-A", str(EXCERPT_START), "-B", str(EXCERPT_END)]
        subprocess.run(["editcap", "-F", "pcap", *time_range, trace, excerpt], check=True)
    return excerpt


def cpu_ns(pid: int) -> int:
    """Returns the CPU time of all of a process's threads, as the scheduler counts it."""
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir())


def peak_mib(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024


def packets_sent() -> int:
    tx_packets_column = 10
    rows = (line.split() for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(row[tx_packets_column]) for row in rows if row[0] == f"{SEND_INTERFACE}:")


def measure(name: str, command: harness.Command, trace: Path, log_path: Path) -> float:
    """Replays the trace to a tool, prints the measurements, and returns the tool's CPU nanoseconds per packet."""
    with log_path.open("w") as log:
        tool = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
    try:
        time.sleep(STARTUP_SECONDS)
        cpu_before = cpu_ns(tool.pid)
        sent_before = packets_sent()
        start = time.time()
        replay: harness.Command = ["tcpreplay", "-q", "-K", "-i", SEND_INTERFACE, trace]
        subprocess.run(replay, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        seconds = time.time() - start
        time.sleep(DRAIN_SECONDS)
        packets = packets_sent() - sent_before
        packet_ns = (cpu_ns(tool.pid) - cpu_before) / packets
        memory = peak_mib(tool.pid)
        print(f"{name:18} {packet_ns:6.0f} ns per packet, {memory:5} MiB; {packets} packets in {seconds:.0f} s")
    finally:
        tool.terminate()
        tool.wait()
    for line in log_path.read_text().splitlines()[-8:]:
        print(f"    {line}")
    return packet_ns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", help="the wireql binary")
    parser.add_argument(
        "at_most", nargs="?", type=float, help="fail if all detectors take more than this multiple of FastNetMon's CPU"
    )
    options = parser.parse_args()
    create_private_link()
    trace = siege_excerpt()
    home_table = harness.home_table()

    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "fastnetmon.conf")
        config.write_text(
            FASTNETMON_CONFIG.format(home_table=home_table, interface=CAPTURE_INTERFACE, directory=directory)
        )
        wireql = [options.binary, "run", "-i", CAPTURE_INTERFACE, "--table", f"home={home_table}"]
        commands = {
            "fastnetmon": ["fastnetmon", "--configuration_file", str(config), "--log_file", f"{directory}/log"],
            "wireql host_flood": [*wireql, "host_flood"],
            "wireql detectors": [*wireql, "detectors"],
        }
        costs = {name: measure(name, command, trace, Path(directory, "stderr")) for name, command in commands.items()}

    ratio = costs["wireql detectors"] / costs["fastnetmon"]
    host_flood_ratio = costs["wireql host_flood"] / costs["fastnetmon"]
    print(f"all detectors cost {ratio:.2f} of FastNetMon's CPU, and host_flood alone {host_flood_ratio:.2f}")
    if options.at_most is not None and ratio > options.at_most:
        sys.exit(1)


if __name__ == "__main__":
    main()
