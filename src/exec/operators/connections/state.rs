//! What is known of one connection, and how each packet changes that.

use bytemuck::{Pod, Zeroable};

use crate::packet::flag::{ACK, FIN, RST, SYN};
use crate::packet::schema::field::{self, *};
use crate::packet::schema::record_field::*;
use crate::sql::physical::ConnectionTracking;
use crate::types::time::SECOND;
use crate::types::{Column, ScalarRef};

/// How long after its last packet a connection ends: once it is closed, if nothing has answered its SYN, and over UDP.
const LINGER_NS: i64 = 2 * SECOND;
const ATTEMPT_NS: i64 = 10 * SECOND;
const DATAGRAM_NS: i64 = 30 * SECOND;

const TCP: u8 = 6;

/// The two ends, the lesser first.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub addresses: [[u64; 2]; 2],
    pub ports: [u16; 2],
    pub protocol: u8,
    pub version: u8,
    padding: [u8; 2],
}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        bytemuck::cast_ref::<Key, [u64; 5]>(self).iter().for_each(|word| state.write_u64(*word));
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub key: Key,
    /// The same for both directions.
    pub digest: i64,
    pub time: i64,
    pub ordinal: i64,
    pub bytes: u32,
    pub sequence: u32,
    pub flags: u8,
    /// Which of the key's ends sent it.
    pub sender: u8,
    pub padding: [u8; 6],
}

/// Whatever is a pair has the opener's first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Connection {
    pub digest: i64,
    start: i64,
    last: i64,
    /// When the packets of its next row began.
    counted_since: i64,
    /// The time of the last SYN, and then the handshake's length.
    handshake: i64,
    /// The second in which it is next looked at.
    pub timer: i64,
    packets: [u64; 2],
    bytes: [u64; 2],
    first_sequence: u32,
    flags: [u8; 2],
    /// Which of the key's ends opened it.
    opener: u8,
    marks: u8,
}

/// The bits of `marks`.
mod mark {
    /// The opener's SYN has been seen, and then its ACK.
    pub const OPENED: u8 = 1;
    pub const SHAKEN: u8 = 2;
    /// The other end has sent something that is no RST, or a RST before anything else.
    pub const ANSWERED: u8 = 4;
    pub const REFUSED: u8 = 8;
    /// A RST came before both ends had sent their FIN.
    pub const RESET: u8 = 16;
    pub const HAS_GIVEN_ROW: u8 = 32;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    pub key: Key,
    pub connection: Connection,
    pub time: i64,
    pub is_final: i64,
}

impl Key {
    /// Also gives which of its ends is the first of those given.
    #[inline]
    pub fn of(addresses: [ScalarRef; 2], mut ports: [u16; 2], protocol: u8) -> (Key, u8) {
        let words = |address: ScalarRef| match address.bytes().as_chunks() {
            ([high, low], _) => [*high, *low].map(u64::from_be_bytes),
            _ => [0, address.word().unwrap_or(0) as u64],
        };
        let version = if matches!(addresses[0], ScalarRef::Long(_)) { 6 } else { 4 };
        let mut addresses = addresses.map(words);
        let is_swapped = (addresses[0], ports[0]) > (addresses[1], ports[1]);
        if is_swapped {
            addresses.reverse();
            ports.reverse();
        }
        (Key { addresses, ports, protocol, version, padding: [0; 2] }, is_swapped.into())
    }
}

impl Packet {
    fn is_opening(&self) -> bool {
        self.flags & (SYN | ACK | RST) == SYN
    }
}

impl Connection {
    /// With no SYN to tell, the end on a well-known port is taken to be the server.
    pub fn new(packet: &Packet) -> Connection {
        let [own, other] = [packet.sender, 1 - packet.sender].map(|end| packet.key.ports[usize::from(end)]);
        let is_answer = match packet.flags & (SYN | ACK) {
            _ if packet.key.protocol != TCP => false,
            ACK => own < 1024 && other >= 1024,
            flags => flags == SYN | ACK,
        };
        let (start, opener) = (packet.time, packet.sender ^ u8::from(is_answer));
        Connection {
            digest: packet.digest,
            start,
            last: start,
            counted_since: start,
            timer: i64::MAX,
            opener,
            ..Zeroable::zeroed()
        }
    }

    fn has(&self, marks: u8) -> bool {
        self.marks & marks != 0
    }

    fn is_closed(&self) -> bool {
        (self.flags[0] | self.flags[1]) & RST != 0 || self.flags[0] & self.flags[1] & FIN != 0
    }

    /// When it ends if no more comes.
    #[inline]
    pub fn deadline(&self, key: &Key, tracking: &ConnectionTracking) -> i64 {
        let patience = match key.protocol {
            TCP if self.is_closed() => LINGER_NS,
            TCP if self.flags[0] & ACK == 0 => ATTEMPT_NS,
            TCP => tracking.idle_ns,
            _ => DATAGRAM_NS,
        };
        self.last.saturating_add(patience.min(tracking.idle_ns))
    }

    /// Whether the packet opens another connection between the same ports, and is not this one's SYN again.
    #[inline]
    pub fn is_replaced_by(&self, packet: &Packet) -> bool {
        packet.is_opening()
            && match (packet.sender == self.opener, self.has(mark::OPENED)) {
                (true, true) => packet.sequence != self.first_sequence,
                // Its answer may only have been captured first.
                (true, false) => self.flags[1] & SYN == 0,
                (false, _) => self.is_closed(),
            }
    }

    #[inline]
    pub fn is_due_a_row(&self, time: i64, tracking: &ConnectionTracking) -> bool {
        time - self.counted_since >= tracking.active_ns && !self.is_closed()
    }

    /// Its counts start again after a row that is not its last.
    pub fn restart(&mut self, time: i64) {
        (self.packets, self.bytes, self.counted_since) = ([0; 2], [0; 2], time);
        self.marks |= mark::HAS_GIVEN_ROW;
    }

    #[inline]
    pub fn add(&mut self, packet: &Packet) {
        let (side, flags) = (usize::from(packet.sender != self.opener), packet.flags);
        if flags & RST != 0 && !self.is_closed() {
            self.marks |=
                if side == 1 && !self.has(mark::ANSWERED | mark::SHAKEN) { mark::REFUSED } else { mark::RESET };
        } else if side == 1 && flags & RST == 0 {
            self.marks |= mark::ANSWERED;
        } else if side == 0 && packet.is_opening() && !self.has(mark::SHAKEN) {
            (self.handshake, self.first_sequence, self.marks) =
                (packet.time, packet.sequence, self.marks | mark::OPENED);
        } else if side == 0 && flags & (ACK | RST) == ACK && self.marks & (mark::OPENED | mark::SHAKEN) == mark::OPENED
        {
            (self.handshake, self.marks) = ((packet.time - self.handshake).max(0), self.marks | mark::SHAKEN);
        }
        (self.start, self.last) = (self.start.min(packet.time), self.last.max(packet.time));
        self.flags[side] |= flags;
        self.packets[side] += 1;
        self.bytes[side] += u64::from(packet.bytes);
    }

    /// The opener's ACK shows an answer, even on a link that carries only its direction.
    fn outcome(&self) -> &'static str {
        match (self.has(mark::ANSWERED | mark::SHAKEN), self.has(mark::REFUSED), self.has(mark::RESET)) {
            (true, _, true) => "reset",
            (true, ..) => "established",
            (_, true, _) => "refused",
            _ => "unanswered",
        }
    }

    /// What keeps it when memory is short: a flood's connections are never answered in full, and have few packets.
    pub fn heft(&self) -> u64 {
        let is_real = self.has(mark::SHAKEN | mark::HAS_GIVEN_ROW);
        (self.packets[0] + self.packets[1]).saturating_add(if is_real { 1 << 16 } else { 0 })
    }

    /// The time from which its row has a say. One that was met in its course may have had packets that were lost.
    pub fn since(&self, key: &Key, tracking: &ConnectionTracking) -> i64 {
        let may_be_older = key.protocol == TCP && !self.has(mark::OPENED | mark::HAS_GIVEN_ROW);
        self.counted_since.saturating_sub(if may_be_older { tracking.idle_ns } else { 0 })
    }
}

impl Row {
    #[inline]
    pub fn push(&self, at: usize, column: &mut Column) {
        let (Row { key, connection: own, .. }, opener) = (self, usize::from(self.connection.opener));
        let flags = |side: usize| (key.protocol == TCP).then_some(own.flags[side].into());
        let word = match at {
            SOURCE_ADDRESS | DESTINATION_ADDRESS => {
                let words = key.addresses[opener ^ usize::from(at == DESTINATION_ADDRESS)];
                if key.version == 6 {
                    return column.push(ScalarRef::Long(words.map(u64::to_be_bytes).as_flattened()));
                }
                Some(words[1] as i64)
            }
            OUTCOME => return column.push(ScalarRef::Long(own.outcome().as_bytes())),
            SOURCE_PORT => Some(key.ports[opener].into()),
            DESTINATION_PORT => Some(key.ports[1 - opener].into()),
            IP_VERSION => Some(key.version.into()),
            PROTOCOL => Some(key.protocol.into()),
            PACKETS => Some((own.packets[0] + own.packets[1]) as i64),
            BYTES => Some((own.bytes[0] + own.bytes[1]) as i64),
            SRC_PACKETS | DEST_PACKETS => Some(own.packets[at - SRC_PACKETS] as i64),
            SRC_BYTES | DEST_BYTES => Some(own.bytes[at - SRC_BYTES] as i64),
            SRC_FLAGS | DEST_FLAGS => flags(at - SRC_FLAGS),
            START_TIME => Some(own.start),
            DURATION => Some(own.last - own.start),
            IS_FINAL => Some(self.is_final),
            HANDSHAKE => own.has(mark::SHAKEN).then_some(own.handshake),
            _ => field::of_time(at, self.time),
        };
        column.push(word.map_or(ScalarRef::Null, ScalarRef::Word));
    }
}
