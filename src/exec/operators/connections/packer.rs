//! The worker's part of connection tracking, which turns packets into records and divides them among the shards.
//!
//! A batch of records is not an ordinary batch. It has `is_partial` set, and its two columns hold the words of the IPv4
//! records and of the IPv6 records. `len` is the number of records in both.

use super::packet::{IPV4_KEY_WORDS, IPV6_KEY_WORDS, RECORD_TAIL_WORDS, counts_word, header_bytes_bits, header_word};
use crate::sql::physical::connection_hash;
use crate::types::address::IPV6_BYTES;
use crate::types::{Batch, Column, ScalarRef, Type, hash, simd};

/// The indexes of the two columns of a batch of records.
pub const IPV4_RECORDS: usize = 0;
pub const IPV6_RECORDS: usize = 1;

/// Builds the batches of records.
pub struct ConnectionPacker {
    /// The initial value of the hash that chooses a shard.
    hash_start: u64,
    /// The first four words of the record of every row of a batch, on the assumption that the row is IPv4.
    words: [Vec<i64>; 4],
    /// The buffer for the IPv6 rows.
    rows: Vec<u32>,
}

#[inline(always)]
fn shard_of(addresses: [ScalarRef; 2], ports: [i64; 2], hash_start: u64, shard_count: usize) -> usize {
    match shard_count {
        1 => 0,
        _ => hash::bucket(hash::mix(hash_start, connection_hash(addresses, ports) as u64), shard_count),
    }
}

impl ConnectionPacker {
    pub fn new(seed: u64) -> ConnectionPacker {
        ConnectionPacker { hash_start: hash::initial_state(seed), words: Default::default(), rows: Vec::new() }
    }

    /// Fills one batch for each shard with the records of `rows`. `columns` are the stage's input, whose first two
    /// columns are not read.
    ///
    /// A packet goes to the shard that a `Router` would choose for its flow hash, which is also where a saved connection
    /// is restored.
    pub fn pack(&mut self, columns: &[&Column], rows: &[u32], batches: &mut [Batch]) {
        let (hash_start, shard_count) = (self.hash_start, batches.len());
        for batch in batches.iter_mut() {
            batch.reset([Type::Integer; 2].into_iter());
            batch.is_partial = true;
            batch.columns[IPV4_RECORDS].words.reserve(rows.len() / shard_count * (IPV4_KEY_WORDS + RECORD_TAIL_WORDS));
        }
        let [_, _, sources, destinations, integers @ ..] = columns else { return };
        let Some((integers, data_lengths)) = integers.split_first_chunk::<9>() else { return };
        let header_bits = |data_lengths: &Column, row: usize| {
            header_bytes_bits((integers[3].words[row] - data_lengths.words[row]).max(0) as u64) as i64
        };
        let len = sources.len();
        let [source_ports, destination_ports, protocols, bytes, flags, sequences, times, watermarks, ordinals] =
            integers.map(|column| &column.words[..len]);
        self.words.iter_mut().for_each(|words| words.resize(len, 0));
        self.rows.clear();

        simd::dispatch(
            #[inline(always)]
            || {
                let [addresses, headers, counts, clamped_times] = &mut self.words;
                let (addresses, headers) = (&mut addresses[..len], &mut headers[..len]);
                let (counts, clamped_times) = (&mut counts[..len], &mut clamped_times[..len]);
                let (sources, destinations) = (&sources.words[..len], &destinations.words[..len]);
                let [source_ports, destination_ports] = [&source_ports[..len], &destination_ports[..len]];
                let (protocols, flags, ordinals) = (&protocols[..len], &flags[..len], &ordinals[..len]);
                for row in 0..len {
                    let (source, destination) =
                        (sources[row] << 16 | source_ports[row], destinations[row] << 16 | destination_ports[row]);
                    let (first, second) = (source.min(destination) as u64, source.max(destination) as u64);
                    addresses[row] = (first >> 16 << 32 | second >> 16) as i64;
                    let ports = [first & 0xffff, second & 0xffff];
                    headers[row] =
                        header_word(ports, protocols[row] as u64, flags[row] as u64, source > destination) as i64;
                }
                if let [data_lengths] = data_lengths {
                    headers.iter_mut().enumerate().for_each(|(row, header)| *header |= header_bits(data_lengths, row));
                }
                for (counts, (&bytes, &sequence)) in counts.iter_mut().zip(bytes.iter().zip(sequences)) {
                    *counts = counts_word(bytes as u32, sequence as u32) as i64;
                }
                // A late packet is counted at its arrival watermark instead of being dropped.
                for (clamped_time, (&time, &watermark)) in clamped_times.iter_mut().zip(times.iter().zip(watermarks)) {
                    *clamped_time = time.max(watermark);
                }

                for &row in rows {
                    let row = row as usize;
                    if sources[row] < 0 {
                        self.rows.push(row as u32);
                        continue;
                    }
                    let endpoints = [ScalarRef::Inline(sources[row]), ScalarRef::Inline(destinations[row])];
                    let ports = [source_ports[row], destination_ports[row]];
                    let batch = &mut batches[shard_of(endpoints, ports, hash_start, shard_count)];
                    batch.columns[IPV4_RECORDS].words.extend([
                        addresses[row],
                        headers[row],
                        counts[row],
                        clamped_times[row],
                        ordinals[row],
                    ]);
                }
            },
        );

        for row in self.rows.iter().map(|&row| row as usize) {
            let address_of =
                |column: &'_ Column| *Column::heap_array(&column.heap, column.words[row]).unwrap_or(&[0; IPV6_BYTES]);
            let (source, destination) = (address_of(sources), address_of(destinations));
            let ports = [source_ports[row], destination_ports[row]];
            let endpoints =
                [(u128::from_be_bytes(source), ports[0] as u64), (u128::from_be_bytes(destination), ports[1] as u64)];
            let is_swapped = endpoints[0] > endpoints[1];
            let (first, second) = (endpoints[usize::from(is_swapped)], endpoints[usize::from(!is_swapped)]);
            let header = header_word([first.1, second.1], protocols[row] as u64, flags[row] as u64, is_swapped);
            let header = header as i64 | data_lengths.first().map_or(0, |data_lengths| header_bits(data_lengths, row));
            let key = [(first.0 >> 64) as i64, first.0 as i64, (second.0 >> 64) as i64, second.0 as i64, header];
            let addresses = [ScalarRef::Bytes(&source), ScalarRef::Bytes(&destination)];
            let batch = &mut batches[shard_of(addresses, ports, hash_start, shard_count)];
            batch.columns[IPV6_RECORDS].words.extend(key);
            batch.columns[IPV6_RECORDS].words.extend([self.words[2][row], self.words[3][row], ordinals[row]]);
        }
        for batch in batches {
            let count = |column: usize, key_words: usize| batch.columns[column].len() / (key_words + RECORD_TAIL_WORDS);
            batch.len = count(IPV4_RECORDS, IPV4_KEY_WORDS) + count(IPV6_RECORDS, IPV6_KEY_WORDS);
        }
    }
}
