//! The information elements that are read (IANA's IPFIX registry, whose first 127 are NetFlow v9's), and one record's values.

use std::net::IpAddr;

use crate::packet::byte_reader;

/// The enterprise number under which a biflow's other direction is given (RFC 5103).
const REVERSE: u32 = 29_305;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    // Those that a record keeps as they are.
    Protocol,
    SourcePort,
    DestinationPort,
    Flags,
    TypeOfService,
    IcmpType,
    IcmpCode,
    Vlan,
    Ttl,
    InInterface,
    OutInterface,
    SourceAs,
    DestinationAs,
    SourceMac,
    DestinationMac,
    IsFragment,
    // Those from which its counts, times and sampling are worked out.
    Packets,
    Bytes,
    FrameBytes,
    OtherPackets,
    OtherBytes,
    /// Running totals and payload, for a record that has nothing better.
    LastResortPackets,
    LastResortBytes,
    ReverseLastResortPackets,
    ReverseLastResortBytes,
    ReversePackets,
    ReverseBytes,
    ReverseFlags,
    IcmpTypeAndCode,
    FragmentOffset,
    FragmentFlags,
    FirstUptime,
    LastUptime,
    FirstSecond,
    LastSecond,
    FirstMillisecond,
    LastMillisecond,
    FirstNtp,
    LastNtp,
    FirstMicrosecondsAgo,
    LastMicrosecondsAgo,
    BootMillisecond,
    Milliseconds,
    Sampler,
    OneIn,
    Taken,
    Skipped,
    Population,
    // The addresses.
    Source,
    Destination,
    NextHop,
}

pub const KEPT: usize = Slot::Packets as usize;
const NUMBERS: usize = Slot::Source as usize;

impl Slot {
    pub fn of(element: u16, enterprise: u32) -> Option<Slot> {
        use Slot::*;
        Some(match (enterprise, element) {
            (REVERSE, 1) => ReverseBytes,
            (REVERSE, 2) | (0, 299) => ReversePackets,
            (REVERSE, 85) | (0, 232) => ReverseLastResortBytes,
            (REVERSE, 86) => ReverseLastResortPackets,
            (REVERSE, 6) => ReverseFlags,
            (1.., _) => return None,
            (_, 1) => Bytes,
            (_, 2 | 298) => Packets,
            (_, 23) => OtherBytes,
            (_, 24) => OtherPackets,
            (_, 85 | 231) => LastResortBytes,
            (_, 86) => LastResortPackets,
            (_, 352) => FrameBytes,
            (_, 4) => Protocol,
            (_, 5) => TypeOfService,
            (_, 6) => Flags,
            (_, 7 | 180 | 182) => SourcePort,
            (_, 11 | 181 | 183) => DestinationPort,
            (_, 8 | 27) => Source,
            (_, 12 | 28) => Destination,
            (_, 15 | 62) => NextHop,
            (_, 10) => InInterface,
            (_, 14) => OutInterface,
            (_, 16) => SourceAs,
            (_, 17) => DestinationAs,
            (_, 21) => LastUptime,
            (_, 22) => FirstUptime,
            (_, 32 | 139) => IcmpTypeAndCode,
            (_, 176 | 178) => IcmpType,
            (_, 177 | 179) => IcmpCode,
            (_, 34 | 50) => OneIn,
            (_, 48 | 302) => Sampler,
            (_, 305 | 309) => Taken,
            (_, 306) => Skipped,
            (_, 310) => Population,
            (_, 52 | 192) => Ttl,
            (_, 56) => SourceMac,
            (_, 80) => DestinationMac,
            (_, 58 | 243) => Vlan,
            (_, 88) => FragmentOffset,
            (_, 197) => FragmentFlags,
            (_, 150) => FirstSecond,
            (_, 151) => LastSecond,
            (_, 152) => FirstMillisecond,
            (_, 153 | 323) => LastMillisecond,
            (_, 154 | 156) => FirstNtp,
            (_, 155 | 157) => LastNtp,
            (_, 158) => FirstMicrosecondsAgo,
            (_, 159) => LastMicrosecondsAgo,
            (_, 160) => BootMillisecond,
            (_, 161) => Milliseconds,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub struct Values {
    /// A bit for each of the numbers that is there.
    present: u64,
    numbers: [u64; NUMBERS],
    pub addresses: [Option<IpAddr>; 3],
}

impl Values {
    pub const NONE: Values = Values { present: 0, numbers: [0; NUMBERS], addresses: [None; 3] };

    pub fn clear(&mut self) {
        (self.present, self.addresses) = (0, [None; 3]);
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot) -> Option<u64> {
        (self.present >> slot as u32 & 1 == 1).then(|| self.numbers[slot as usize])
    }

    #[inline(always)]
    pub fn set(&mut self, slot: Slot, number: impl Into<Option<u64>>) {
        if let Some(number) = number.into() {
            (self.numbers[slot as usize], self.present) = (number, self.present | 1 << slot as u32);
        }
    }

    /// A template may have an element for each IP version or protocol, and fill the one that does not apply with zeros.
    #[inline(always)]
    pub fn read(&mut self, slot: Slot, bytes: &[u8]) {
        if let Some(own) = (slot as usize).checked_sub(NUMBERS).map(|at| &mut self.addresses[at]) {
            let read = byte_reader::address(bytes);
            *own = if own.is_none() || read.is_some_and(|read| !read.is_unspecified()) { read } else { *own };
        } else if (1..=8).contains(&bytes.len()) && self.get(slot).unwrap_or(0) == 0 {
            self.set(slot, byte_reader::number(bytes));
        }
    }

    /// The first numbers, each -1 if it is not there.
    #[inline]
    pub fn kept(&self) -> [i64; KEPT] {
        std::array::from_fn(|at| if self.present >> at & 1 == 1 { self.numbers[at] as i64 } else { -1 })
    }

    /// One packet in how many was taken, if it says.
    pub fn sampling(&self) -> Option<f64> {
        self.stated_sampling().or(self.get(Slot::OneIn).map(|_| 1.0))
    }

    /// An interval of 0 states nothing.
    pub fn stated_sampling(&self) -> Option<f64> {
        let of_selector = || {
            let taken = self.get(Slot::Taken).filter(|&taken| taken > 0)? as f64;
            let all = self.get(Slot::Population).map(|all| all as f64);
            Some(all.or(self.get(Slot::Skipped).map(|skipped| taken + skipped as f64))? / taken)
        };
        let one_in = self.get(Slot::OneIn).map(|one_in| one_in as f64);
        one_in.filter(|&one_in| one_in > 0.0).or_else(of_selector).map(|rate| rate.clamp(1.0, u32::MAX.into()))
    }
}
