"""Generates traffic from many sources, of which a few send most of the packets."""

import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

TCP = 6
UDP = 17
MIN_FRAME_SIZE = 60
MAX_FRAME_SIZE = 1514
# The "simple IMIX": IP packets of 40, 576 and 1500 bytes, in the ratio 7:4:1.
IMIX = (MIN_FRAME_SIZE,) * 7 + (590,) * 4 + (MAX_FRAME_SIZE,)

# No interface has this destination MAC address. The receiving stack therefore drops each frame after the captures have
# seen it, and never replies.
ETHERNET_HEADER = bytes.fromhex("020000000002 020000000001 0800")
IP_PROTOCOL_OFFSET = 9
IP_CHECKSUM_OFFSET = 10
SOURCE_NETWORK = 0x0A000000  # 10.0.0.0/8
DESTINATION_NETWORK = 0xC6120000  # 198.18.0.0/15, which is reserved for benchmarks
MAX_SOURCES = 1_000_000
FLOWS_PER_SOURCE = 3

START_SECONDS = 1_700_000_040  # The start of a minute.
CAPTURE_SECONDS = 240
TICKS_PER_SECOND = 100
SNAP_LENGTH = 96
LINKTYPE_ETHERNET = 1
RECORD_LENGTHS = struct.Struct("<II")  # The captured length and the wire length in a pcap record's header.


@dataclass(frozen=True)
class PacketCounts:
    """The number of packets in some traffic, which a tool's own count must match."""

    total: int
    ipv4: int
    tcp: int


class Frame(NamedTuple):
    """A frame to send. Only its headers are specified."""

    headers: bytes
    size: int


class _Flow(NamedTuple):
    source: int
    destination: int
    protocol: int
    source_port: int


def is_tcp(headers: bytes) -> bool:
    """Returns true if a frame that this module generated is TCP."""
    return headers[len(ETHERNET_HEADER) + IP_PROTOCOL_OFFSET] == TCP


def _build_headers(flow: _Flow, frame_size: int) -> bytes:
    ip_length = frame_size - len(ETHERNET_HEADER)
    ip_fields = (0x45, ip_length, 0x4000, 64, flow.protocol, flow.source, flow.destination)
    ip_header = bytearray(struct.pack("!BxH2xHBB2xII", *ip_fields))
    # The one's complement sum of 16-bit words is the remainder of the whole header modulo 0xFFFF.
    struct.pack_into("!H", ip_header, IP_CHECKSUM_OFFSET, -int.from_bytes(ip_header, "big") % 0xFFFF)
    if flow.protocol == TCP:
        transport_header = struct.pack("!HHIIBBH4x", flow.source_port, 443, 1, 1, 0x50, 0x10, 0xFFFF)
    else:
        transport_header = struct.pack("!HHH2x", flow.source_port, 9000, ip_length - len(ip_header))
    return ETHERNET_HEADER + ip_header + transport_header


def flood_frames(sources: int) -> list[Frame]:
    """Returns one TCP frame of the minimum size from each of this many sources."""
    rng = random.Random(1)
    frames = []
    for host in rng.sample(range(1 << 24), sources):
        destination = DESTINATION_NETWORK + rng.getrandbits(12)
        flow = _Flow(SOURCE_NETWORK + host, destination, TCP, source_port=32768 + rng.getrandbits(14))
        frames.append(Frame(_build_headers(flow, MIN_FRAME_SIZE), MIN_FRAME_SIZE))
    return frames


class FlowPopulation:
    """A set of flows to sample packets from. Sources' popularity follows Zipf's law, and 90% of the flows are TCP."""

    def __init__(self, sources: int, frame_sizes: Sequence[int]) -> None:
        self._rng = random.Random(1)
        self._frame_sizes = frame_sizes
        # Each flow is repeated in proportion to its popularity, because uniform sampling is far faster than weighted.
        self._weighted_flows: list[_Flow] = []
        for rank, host in enumerate(self._rng.sample(range(1 << 24), sources), start=1):
            for _ in range(FLOWS_PER_SOURCE):
                destination = DESTINATION_NETWORK + self._rng.randrange(1 << 12)
                protocol = TCP if self._rng.random() < 0.9 else UDP
                flow = _Flow(SOURCE_NETWORK + host, destination, protocol, self._rng.randrange(32768, 61000))
                self._weighted_flows += [flow] * round(sources / rank)

    def sample_frames(self, count: int) -> list[Frame]:
        flows = self._rng.choices(self._weighted_flows, k=count)
        sizes = self._rng.choices(self._frame_sizes, k=count)
        return [Frame(_build_headers(flow, size), size) for flow, size in zip(flows, sizes, strict=True)]

    def write_capture(self, path: Path, packets: int) -> PacketCounts:
        """Writes a pcap file that covers four minutes, with its frames truncated to the snap length."""
        # Each flow has one pcap record, without the timestamp, which all of its packets reuse.
        records: dict[_Flow, bytes] = {}
        for flow in dict.fromkeys(self._weighted_flows):
            size = self._rng.choice(self._frame_sizes)
            captured = min(size, SNAP_LENGTH)
            records[flow] = RECORD_LENGTHS.pack(captured, size) + _build_headers(flow, size).ljust(captured, b"\0")
        weighted_records = [records[flow] for flow in self._weighted_flows]
        tcp_records = {record for flow, record in records.items() if flow.protocol == TCP}

        tcp_packets = 0
        ticks = CAPTURE_SECONDS * TICKS_PER_SECOND
        with path.open("wb") as file:
            file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, SNAP_LENGTH, LINKTYPE_ETHERNET))
            for tick in range(ticks):
                tick_packets = packets * (tick + 1) // ticks - packets * tick // ticks
                sampled = self._rng.choices(weighted_records, k=tick_packets)
                second, tick_in_second = divmod(tick, TICKS_PER_SECOND)
                timestamp = struct.pack("<II", START_SECONDS + second, tick_in_second * 10**6 // TICKS_PER_SECOND)
                # The packets of a tick share a timestamp, so one join puts the timestamp before each record.
                file.write(timestamp.join([b"", *sampled]))
                tcp_packets += sum(record in tcp_records for record in sampled)
        return PacketCounts(total=packets, ipv4=packets, tcp=tcp_packets)
