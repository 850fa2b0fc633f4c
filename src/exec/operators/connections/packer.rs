//! The worker's part of connection tracking, which turns packets into records and divides them among the shards.
//!
//! A batch of records is not an ordinary batch. It has `is_partial` set, and its two columns hold the words of the IPv4
//! records and of the IPv6 records. `len` is the number of records in both.

use std::hint::select_unpredictable;

use super::packet::Packet;
use crate::sql::physical::connection_hash;
use crate::types::address::IPV6_BYTES;
use crate::types::{Batch, Column, ScalarRef, Type, hash, keep_if, simd};

/// The indexes of the two columns of a batch of records.
pub const IPV4_RECORDS: usize = 0;
pub const IPV6_RECORDS: usize = 1;

/// The columns of a batch of packets, in the order of the stage's input.
struct PacketColumns<'a> {
    addresses: [&'a Column; 2],
    /// The ports, the protocol, the bytes, the flags, the sequence number, the time, the arrival watermark and the
    /// ordinal.
    integers: [&'a [i64]; 9],
}

impl<'a> PacketColumns<'a> {
    /// The first two columns, which are the second and the flow hash, are not read.
    fn new(columns: &[&'a Column]) -> Option<PacketColumns<'a>> {
        let [_, _, sources, destinations, integers @ ..] = columns else { return None };
        let integers = integers.first_chunk()?.map(|column| &column.words[..sources.len()]);
        Some(PacketColumns { addresses: [sources, destinations], integers })
    }

    #[inline(always)]
    fn ports(&self, row: usize) -> [i64; 2] {
        [self.integers[0][row], self.integers[1][row]]
    }

    /// Returns the last words of a row's record. `is_swapped` means that the destination is the lower endpoint.
    #[inline(always)]
    fn record_end(&self, row: usize, is_swapped: bool) -> [u64; 4] {
        let [source_ports, destination_ports, protocols, bytes, flags, sequences, times, watermarks, ordinals] =
            self.integers;
        let (source_port, destination_port) = (source_ports[row] as u16, destination_ports[row] as u16);
        let packet = Packet {
            // A late packet is counted at its arrival watermark instead of being dropped.
            time: times[row].max(watermarks[row]),
            bytes: bytes[row] as u32,
            sequence_number: sequences[row] as u32,
            ports: [
                select_unpredictable(is_swapped, destination_port, source_port),
                select_unpredictable(is_swapped, source_port, destination_port),
            ],
            protocol: protocols[row] as u8,
            tcp_flags: flags[row] as u8,
            sender: is_swapped.into(),
        };
        packet.record_end(ordinals[row])
    }
}

/// Builds the batches of records.
pub struct ConnectionPacker {
    /// The initial value of the hash that chooses a shard.
    hash_start: u64,
    /// The buffer for the rows of one IP version.
    rows: Vec<u32>,
}

impl ConnectionPacker {
    pub fn new(seed: u64) -> ConnectionPacker {
        ConnectionPacker { hash_start: hash::initial_state(seed), rows: Vec::new() }
    }

    /// Fills one batch for each shard with the records of `rows`. A packet goes to the shard that a `Router` would
    /// choose for its flow hash, which is also where a saved connection is restored.
    pub fn pack(&mut self, columns: &[&Column], rows: &[u32], batches: &mut [Batch]) {
        for batch in batches.iter_mut() {
            batch.reset([Type::Integer; 2].into_iter());
            batch.is_partial = true;
        }
        let Some(packets) = PacketColumns::new(columns) else { return };
        let [sources, destinations] = packets.addresses;
        let (hash_start, shard_count) = (self.hash_start, batches.len());
        let shard_of = |addresses: [ScalarRef; 2], ports: [i64; 2]| match shard_count {
            1 => 0,
            _ => hash::bucket(hash::mix(hash_start, connection_hash(addresses, ports) as u64), shard_count),
        };

        self.select_rows(rows, |row| sources.words[row] >= 0);
        simd::dispatch(
            #[inline(always)]
            || {
                for row in self.rows.iter().map(|&row| row as usize) {
                    let (source, destination, ports) =
                        (sources.words[row], destinations.words[row], packets.ports(row));
                    let is_swapped = (source << 16 | ports[0]) > (destination << 16 | ports[1]);
                    let addresses = (source as u64) << 32 | u64::from(destination as u32);
                    let [header, counts, time, ordinal] = packets.record_end(row, is_swapped);
                    let record = [addresses.rotate_left(32 * u32::from(is_swapped)), header, counts, time, ordinal];

                    let batch = &mut batches[shard_of([source, destination].map(ScalarRef::Inline), ports)];
                    batch.columns[IPV4_RECORDS].words.extend_from_slice(bytemuck::cast_slice(&record));
                    batch.len += 1;
                }
            },
        );

        self.select_rows(rows, |row| sources.words[row] < 0);
        for row in self.rows.iter().map(|&row| row as usize) {
            let address_of =
                |column: &'_ Column| *Column::heap_array(&column.heap, column.words[row]).unwrap_or(&[0; IPV6_BYTES]);
            let (source, destination, ports) = (address_of(sources), address_of(destinations), packets.ports(row));
            let [source_bits, destination_bits] = [source, destination].map(u128::from_be_bytes);
            let is_swapped = (source_bits, ports[0]) > (destination_bits, ports[1]);
            let (first, second) = (source_bits.min(destination_bits), source_bits.max(destination_bits));
            let [header, counts, time, ordinal] = packets.record_end(row, is_swapped);
            let record = [
                (first >> 64) as u64,
                first as u64,
                (second >> 64) as u64,
                second as u64,
                header,
                counts,
                time,
                ordinal,
            ];

            let batch = &mut batches[shard_of([ScalarRef::Bytes(&source), ScalarRef::Bytes(&destination)], ports)];
            batch.columns[IPV6_RECORDS].words.extend_from_slice(bytemuck::cast_slice(&record));
            batch.len += 1;
        }
    }

    #[inline(always)]
    fn select_rows(&mut self, rows: &[u32], is_selected: impl Fn(usize) -> bool) {
        self.rows.clear();
        self.rows.extend_from_slice(rows);
        keep_if(&mut self.rows, |row| is_selected(row as usize));
    }
}
