"""Generated traffic: many sources, of which a few send most of the packets."""

import random
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

TCP, UDP = 6, 17
SMALLEST_FRAME, LARGEST_FRAME = 60, 1514
# The "simple IMIX": IP packets of 40, 576 and 1500 bytes, as 7 to 4 to 1.
IMIX = (SMALLEST_FRAME,) * 7 + (590,) * 4 + (LARGEST_FRAME,)

# No interface has the destination, so the receiving stack drops a frame once the captures have seen it, and never
# answers.
ETHERNET = bytes.fromhex("020000000002 020000000001 0800")
SOURCE_NETWORK = 0x0A000000  # 10.0.0.0/8
DESTINATION_NETWORK = 0xC6120000  # 198.18.0.0/15, which is reserved for benchmarks
MOST_SOURCES = 1_000_000
FLOWS_PER_SOURCE = 3

FIRST_SECOND = 1_700_000_040  # The start of a minute.
CAPTURE_SECONDS = 240
SNAP_LENGTH = 96


@dataclass(frozen=True)
class Census:
    """What a capture holds, and so what a tool must count."""

    packets: int
    ipv4: int
    tcp: int


def is_tcp(frame: bytes) -> bool:
    """Whether a frame of this module is TCP."""
    return frame[len(ETHERNET) + 9] == TCP


def _headers(source: int, destination: int, protocol: int, port: int, size: int) -> bytes:
    length = size - len(ETHERNET)
    ip = bytearray(struct.pack("!BxH2xHBB2xII", 0x45, length, 0x4000, 64, protocol, source, destination))
    struct.pack_into("!H", ip, 10, -int.from_bytes(ip, "big") % 0xFFFF)
    if protocol == TCP:
        transport = struct.pack("!HHIIBBH4x", port, 443, 1, 1, 0x50, 0x10, 0xFFFF)
    else:
        transport = struct.pack("!HHH2x", port, 9000, length - len(ip))
    return ETHERNET + ip + transport


def flood(sources: int) -> list[tuple[bytes, int]]:
    """One smallest frame from each of so many sources, as its headers and its size."""
    draw = random.Random(1)
    frames = []
    for host in draw.sample(range(1 << 24), sources):
        destination, port = DESTINATION_NETWORK + draw.getrandbits(12), 32768 + draw.getrandbits(14)
        frames.append((_headers(SOURCE_NETWORK + host, destination, TCP, port, SMALLEST_FRAME), SMALLEST_FRAME))
    return frames


class Population:
    """Flows to draw packets from. A source's popularity follows Zipf's law, and nine flows in ten are TCP."""

    def __init__(self, sources: int, sizes: Sequence[int]) -> None:
        self._random = random.Random(1)
        self._sizes = sizes
        # A flow is in the deck as often as it is popular, since a plain draw is far quicker than a weighted one.
        self._deck: list[tuple[int, int, int, int]] = []
        for rank, host in enumerate(self._random.sample(range(1 << 24), sources), start=1):
            for _ in range(FLOWS_PER_SOURCE):
                destination = DESTINATION_NETWORK + self._random.randrange(1 << 12)
                protocol = TCP if self._random.random() < 0.9 else UDP
                flow = (SOURCE_NETWORK + host, destination, protocol, self._random.randrange(32768, 61000))
                self._deck += [flow] * round(sources / rank)

    def frames(self, count: int) -> list[tuple[bytes, int]]:
        """Draws frames, each as its headers and its size on the wire."""
        flows, sizes = self._random.choices(self._deck, k=count), self._random.choices(self._sizes, k=count)
        return [(_headers(*flow, size), size) for flow, size in zip(flows, sizes, strict=True)]

    def write_capture(self, path: Path, packets: int) -> Census:
        """Writes a pcap file of four minutes, with its frames cut as a capture of headers would cut them."""
        records: dict[tuple[int, int, int, int], bytes] = {}
        for flow in dict.fromkeys(self._deck):
            size = self._random.choice(self._sizes)
            kept = min(size, SNAP_LENGTH)
            records[flow] = struct.pack("<II", kept, size) + _headers(*flow, size).ljust(kept, b"\0")
        deck = [records[flow] for flow in self._deck]
        tcp_records = {record for record in records.values() if is_tcp(record[8:])}

        tcp, ticks = 0, CAPTURE_SECONDS * 100
        with path.open("wb") as file:
            file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, SNAP_LENGTH, 1))
            for tick in range(ticks):
                # The packets of a tick share a timestamp, so that one join writes them all.
                drawn = self._random.choices(deck, k=packets * (tick + 1) // ticks - packets * tick // ticks)
                stamp = struct.pack("<II", FIRST_SECOND + tick // 100, tick % 100 * 10_000)
                file.write(stamp.join([b"", *drawn]))
                tcp += sum(map(tcp_records.__contains__, drawn))
        return Census(packets, packets, tcp)
