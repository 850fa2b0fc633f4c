//! The connection tracking operator: orders packets, runs timers, emits rows and evicts connections.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::connection::{Connection, ConnectionRow};
use super::packet::{ConnectionKey, TrackedPacket};
use super::table::{BYTES_PER_CONNECTION, ConnectionEntry, ConnectionTable};
use crate::exec::context::ExecContext;
use crate::exec::hash_table::LOOKUP_BLOCK_LEN;
use crate::exec::memory::{Eviction, EvictionScope};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::exec::saved_state::{SavedBatch, side};
use crate::sql::physical::{ConnectionTracking, Stage, connection_output_fields};
use crate::types::time::{CLOCK_STEPPED_BACK, END, Interval, SECOND, START};
use crate::types::{Batch, Column, ScalarRef, Type, hash};

/// In saved state, an open connection is stored as a row with this time.
const STILL_OPEN: i64 = END;

/// The table is rebuilt when fewer than one in this many of its entries are in use.
const MAX_CAPACITY_PER_CONNECTION: usize = 8;

/// The operator that turns packets into the rows of `CONN`.
pub struct Connections {
    timeouts: ConnectionTracking,
    /// The types of the result columns, including the history start.
    result_types: Vec<Type>,
    batch_rows: usize,
    /// The packets that wait until all packets with lower ordinals have arrived. Each input batch becomes one *run*,
    /// which is in descending order so that its next packet can be popped.
    pending_runs: Vec<Vec<TrackedPacket>>,
    table: ConnectionTable,
    /// The ids of the connections to check in each second. Timers are never cancelled. Instead, an id is ignored
    /// unless its connection's `timer` is still that second.
    timers: BTreeMap<i64, Vec<u32>>,
    /// The rows that have not been emitted, by the second of their time.
    pending_rows: BTreeMap<i64, Vec<ConnectionRow>>,
    /// The total size of the lists in `timers` and `pending_rows`.
    list_bytes: usize,
    /// All rows before this time have been emitted. A new row with an earlier time is given this time instead.
    emitted_until: i64,
}

/// Appends an item to the list of one second, and adds any growth of the list to `total_bytes`.
fn push_and_account<T>(lists: &mut BTreeMap<i64, Vec<T>>, second: i64, item: T, total_bytes: &mut usize) {
    let list = lists.entry(second).or_default();
    let old_capacity = list.capacity();
    list.push(item);
    *total_bytes += (list.capacity() - old_capacity) * size_of::<T>();
}

fn allocated_bytes<T>(list: &Vec<T>) -> usize {
    list.capacity() * size_of::<T>()
}

/// Converts input rows to a run of packets, last packet first. Returns `None` if the input has too few columns.
fn read_packets(input: OperatorInput) -> Option<Vec<TrackedPacket>> {
    let [_second, flow_hashes, sources, destinations, integer_columns @ ..] = input.columns else { return None };
    let integer_columns = integer_columns.first_chunk()?.map(|column| &column.words[..]);
    let read_packet = |&row: &u32| {
        let row = row as usize;
        let [source_port, destination_port, protocol, bytes, tcp_flags, sequence, time, arrival_watermark, ordinal] =
            integer_columns.map(|words| words[row]);
        let addresses = [sources.scalar(row), destinations.scalar(row)];
        let ports = [source_port as u16, destination_port as u16];
        let (key, sender) = ConnectionKey::for_packet(addresses, ports, protocol as u8);
        TrackedPacket {
            key,
            flow_hash: flow_hashes.words[row],
            // A late packet is counted at its arrival watermark instead of being dropped.
            time: time.max(arrival_watermark),
            ordinal,
            bytes: bytes as u32,
            sequence_number: sequence as u32,
            tcp_flags: tcp_flags as u8,
            sender,
            padding: [0; 6],
        }
    };
    Some(input.rows.iter().rev().map(read_packet).collect())
}

/// Writes structs to a batch of saved state, one in each row.
fn write_saved_structs<T: bytemuck::Pod>(items: impl Iterator<Item = T>, flow_hash: impl Fn(&T) -> i64) -> Batch {
    let mut saved = Batch::default();
    saved.reset([Type::Integer, Type::Integer, Type::String].into_iter());
    for item in items {
        // The first column is a placeholder that keeps the flow hash, which is the shard key, in its usual column.
        saved.columns[0].push(ScalarRef::Inline(0));
        saved.columns[1].push(ScalarRef::Inline(flow_hash(&item)));
        saved.columns[2].push(ScalarRef::Bytes(bytemuck::bytes_of(&item)));
        saved.len += 1;
    }
    saved
}

/// Reads back some of the structs in the last column of a batch that [`write_saved_structs`] wrote.
fn read_saved_structs<T: bytemuck::Pod>(structs: &Column, rows: &[u32]) -> impl Iterator<Item = T> {
    rows.iter().map(|&row| bytemuck::pod_read_unaligned(structs.scalar(row as usize).as_bytes()))
}

impl Connections {
    pub fn new(stage: &Stage, timeouts: ConnectionTracking, context: &ExecContext) -> Connections {
        Connections {
            timeouts,
            result_types: stage.columns.iter().map(|column| column.key.ty).chain([Type::Integer]).collect(),
            batch_rows: context.batch_rows,
            pending_runs: Vec::new(),
            table: ConnectionTable::default(),
            timers: BTreeMap::new(),
            pending_rows: BTreeMap::new(),
            list_bytes: 0,
            emitted_until: START,
        }
    }

    /// Processes the pending packets whose ordinals are below `end_ordinal`, in order. This is a k-way merge of the
    /// runs.
    fn process_pending_packets(&mut self, end_ordinal: i64) {
        // The heap holds the next ordinal and the index of each run that has a packet to process, lowest ordinal first.
        let heap_entry = |run_index: usize, run: &[TrackedPacket]| {
            let next = run.last().filter(|next| next.ordinal < end_ordinal)?;
            Some(Reverse((next.ordinal, run_index)))
        };
        let mut runs = std::mem::take(&mut self.pending_runs);
        let mut heap: BinaryHeap<_> =
            runs.iter().enumerate().filter_map(|(index, run)| heap_entry(index, run)).collect();
        let mut block = Vec::new();
        let mut hashes = Vec::new();
        while let Some(Reverse((_, run_index))) = heap.pop() {
            // Stay with this run, without touching the heap, until another run has an earlier packet.
            let max_ordinal = heap.peek().map_or(end_ordinal - 1, |Reverse((ordinal, _))| *ordinal);
            while let Some(packet) = runs[run_index].pop_if(|next| next.ordinal <= max_ordinal) {
                block.push(packet);
                if block.len() == LOOKUP_BLOCK_LEN {
                    self.process_block(&mut block, &mut hashes);
                }
            }
            heap.extend(heap_entry(run_index, &runs[run_index]));
        }
        self.process_block(&mut block, &mut hashes);
        runs.retain(|run| !run.is_empty());
        self.pending_runs = runs;
    }

    /// Processes and removes all of `packets`. Their connections are prefetched together, so that the cache misses
    /// overlap. `hashes` is scratch space.
    fn process_block(&mut self, packets: &mut Vec<TrackedPacket>, hashes: &mut Vec<u64>) {
        self.table.hash_and_prefetch(packets, hashes);
        for (packet, hash) in packets.drain(..).zip(hashes) {
            self.process_packet(&packet, *hash);
        }
    }

    /// Adds a packet to its connection. If the packet shows that a row is due, the row is queued without the packet.
    #[inline]
    fn process_packet(&mut self, packet: &TrackedPacket, hash: u64) {
        let TrackedPacket { key, time, .. } = *packet;
        let timeouts = self.timeouts;
        let existing_id = self.table.find(hash, &key);
        let id = existing_id.unwrap_or_else(|| self.table.insert(key, Connection::new(packet)));
        let connection = &mut self.table.entry_mut(id).connection;

        let mut due_row = None;
        let deadline = connection.deadline(&key, &timeouts);
        if existing_id.is_some() && (deadline <= time || connection.is_replaced_by(packet)) {
            // The old connection has ended. The new connection takes over its entry and its timer.
            due_row = Some(ConnectionRow::new_final(key, *connection, time.min(deadline)));
            let timer = connection.timer;
            *connection = Connection::new(packet);
            connection.timer = timer;
        } else if connection.is_interim_row_due(time, &timeouts) {
            due_row = Some(ConnectionRow::new_interim(key, *connection, time));
            connection.reset_counters(time);
        }
        connection.add_packet(packet);

        // Only an earlier deadline needs a new timer. A later deadline is noticed when the existing timer fires.
        let deadline_second = connection.deadline(&key, &timeouts) / SECOND;
        if deadline_second < connection.timer {
            connection.timer = deadline_second;
            push_and_account(&mut self.timers, deadline_second, id, &mut self.list_bytes);
        }
        if let Some(row) = due_row {
            self.queue_row(row);
        }
    }

    /// Queues a row to be emitted when the watermark passes its second.
    fn queue_row(&mut self, mut row: ConnectionRow) {
        row.time = row.time.max(self.emitted_until);
        push_and_account(&mut self.pending_rows, row.time / SECOND, row, &mut self.list_bytes);
    }

    /// Fires the timers of the earliest second that has any. Returns false unless that second is before `end_second`.
    fn fire_next_timers(&mut self, end_second: i64) -> bool {
        let Some(earliest) = self.timers.first_entry().filter(|entry| *entry.key() < end_second) else { return false };
        let (second, ids) = earliest.remove_entry();
        self.list_bytes -= allocated_bytes(&ids);
        for id in ids {
            let ConnectionEntry { key, connection } = self.table.entry_mut(id);
            let deadline_second = connection.deadline(key, &self.timeouts) / SECOND;
            if connection.timer == second && deadline_second > second {
                // The connection has had packets since the timer was set.
                connection.timer = deadline_second;
                push_and_account(&mut self.timers, deadline_second, id, &mut self.list_bytes);
            } else {
                self.end_connection(id, second, END);
            }
        }
        // Release the memory that a burst of connections has left unused.
        if self.table.len() < self.table.capacity() / MAX_CAPACITY_PER_CONNECTION {
            self.rebuild_table(|_| true);
        }
        true
    }

    /// Ends the connection that the timer of `timer_second` refers to, unless that timer is stale.
    ///
    /// The time of the final row is the connection's deadline, or `max_time` if that is earlier.
    fn end_connection(&mut self, id: u32, timer_second: i64, max_time: i64) {
        let ConnectionEntry { key, connection } = *self.table.entry_mut(id);
        if connection.timer == timer_second {
            self.table.remove(id);
            let time = connection.deadline(&key, &self.timeouts).min(max_time);
            self.queue_row(ConnectionRow::new_final(key, connection, time));
        }
    }

    /// Ends up to a batch of connections because the input has ended at `input_end`. Returns false if none are left.
    fn flush_connections(&mut self, input_end: i64) -> bool {
        let Some(mut earliest) = self.timers.first_entry() else { return false };
        let second = *earliest.key();
        let remaining = earliest.get().len().saturating_sub(self.batch_rows);
        let ids = earliest.get_mut().split_off(remaining);
        if remaining == 0 {
            self.list_bytes -= allocated_bytes(&earliest.remove());
        }
        for id in ids {
            self.end_connection(id, second, input_end);
        }
        true
    }

    /// Fills `out` with up to a batch of the rows of the earliest second that has any. Returns false unless that second
    /// is before `end_second`.
    fn emit_pending_rows(&mut self, end_second: i64, out: &mut Batch) -> bool {
        let Some(mut earliest) = self.pending_rows.first_entry().filter(|entry| *entry.key() < end_second) else {
            return false;
        };
        let second = *earliest.key();
        let remaining = earliest.get().len().saturating_sub(self.batch_rows);
        let rows = &earliest.get()[remaining..];

        out.reset(self.result_types.iter().copied());
        out.len = rows.len();
        out.times = Interval::at_window_end((second + 1).saturating_mul(SECOND));
        if let [seconds, flow_hashes, fields @ .., history_starts] = &mut out.columns[..] {
            seconds.words.resize(rows.len(), second);
            flow_hashes.words.extend(rows.iter().map(|row| row.connection.flow_hash));
            for (column, field_index) in fields.iter_mut().zip(connection_output_fields()) {
                for row in rows {
                    row.push_field(field_index, column);
                }
            }
            history_starts.words.extend(rows.iter().map(|row| row.connection.history_start(&row.key, &self.timeouts)));
        }

        earliest.get_mut().truncate(remaining);
        if remaining == 0 {
            self.list_bytes -= allocated_bytes(&earliest.remove());
        }
        true
    }

    /// Inserts a connection that has been open before, and schedules the timer that it had.
    fn reinsert_connection(&mut self, key: ConnectionKey, connection: Connection) {
        let id = self.table.insert(key, connection);
        push_and_account(&mut self.timers, connection.timer, id, &mut self.list_bytes);
    }

    /// Moves the connections that pass `is_kept` to a new table, and drops the others without emitting their rows.
    fn rebuild_table(&mut self, is_kept: impl Fn(&Connection) -> bool) {
        // The ids change, so the timers are rebuilt too.
        self.list_bytes -= std::mem::take(&mut self.timers).values().map(allocated_bytes).sum::<usize>();
        let old_table = std::mem::take(&mut self.table);
        for entry in old_table.iter().filter(|entry| is_kept(&entry.connection)) {
            self.reinsert_connection(entry.key, entry.connection);
        }
    }

    /// Evicts all but the `keep_count` heaviest connections, and returns the number evicted.
    fn evict_connections(&mut self, keep_count: usize) -> usize {
        // The hash breaks ties between equal weights in a way that is the same on every run.
        let rank = |connection: &Connection| {
            Reverse((connection.eviction_weight(), hash::finish(connection.flow_hash as u64)))
        };
        let mut ranks: Vec<_> = self.table.iter().map(|entry| rank(&entry.connection)).collect();
        if ranks.len() <= keep_count {
            return 0;
        }
        let (_, &mut first_evicted, _) = ranks.select_nth_unstable(keep_count);
        self.rebuild_table(|connection| rank(connection) < first_evicted);
        ranks.len() - self.table.len()
    }

    /// Halves the largest lists of pending rows, keeping the heaviest rows, until all lists fit in `max_bytes`.
    fn evict_pending_rows(&mut self, max_bytes: usize, evictions: &mut Vec<Eviction>) {
        while self.pending_rows.values().map(allocated_bytes).sum::<usize>() > max_bytes
            && let Some((&second, rows)) = self.pending_rows.iter_mut().max_by_key(|(_, rows)| rows.capacity())
        {
            let old_bytes = allocated_bytes(rows);
            let old_len = rows.len();
            rows.sort_unstable_by_key(|row| Reverse((row.connection.eviction_weight(), row.connection.flow_hash)));
            rows.truncate(old_len / 2);
            rows.shrink_to_fit();
            self.list_bytes -= old_bytes - allocated_bytes(rows);
            evictions.push(Eviction::dropped(EvictionScope::Pane(second), old_len - rows.len()));
            self.pending_rows.retain(|_, rows| !rows.is_empty());
        }
    }

    fn pending_packet_count(&self) -> usize {
        self.pending_runs.iter().map(Vec::len).sum()
    }
}

impl Operator for Connections {
    fn accept(&mut self, input: OperatorInput) {
        match (input.side, input.columns) {
            (side::CONNECTIONS, [.., structs]) => {
                for row in read_saved_structs::<ConnectionRow>(structs, input.rows) {
                    if row.time == STILL_OPEN {
                        self.reinsert_connection(row.key, row.connection);
                    } else {
                        self.queue_row(row);
                    }
                }
            }
            (side::PENDING_PACKETS, [.., structs]) => {
                self.pending_runs.push(read_saved_structs(structs, input.rows).collect());
            }
            _ => self.pending_runs.extend(read_packets(input)),
        }
    }

    fn emit(&mut self, context: EmitContext, out: &mut Batch) -> bool {
        self.process_pending_packets(context.ordinal);

        // All connections end at the end of the input, and also when the clock steps back.
        let is_input_over = context.watermark >= CLOCK_STEPPED_BACK;
        let end_second = if is_input_over { END } else { context.watermark.div_euclid(SECOND) };
        // Each second's rows are emitted before the next timers fire. Otherwise, a jump in time would turn all open
        // connections into pending rows at once.
        while !self.emit_pending_rows(end_second, out) {
            let has_progressed = if is_input_over {
                self.flush_connections(context.observed.to)
            } else {
                self.fire_next_timers(end_second)
            };
            if !has_progressed {
                self.emitted_until =
                    if is_input_over { START } else { self.emitted_until.max(end_second.saturating_mul(SECOND)) };
                return false;
            }
        }
        true
    }

    fn save(&mut self) -> Vec<SavedBatch> {
        let open = self.table.iter().map(|entry| ConnectionRow::new_interim(entry.key, entry.connection, STILL_OPEN));
        let pending_rows = std::mem::take(&mut self.pending_rows).into_values().flatten();
        let rows = write_saved_structs(open.chain(pending_rows), |row| row.connection.flow_hash);

        let mut saved = vec![SavedBatch { side: side::CONNECTIONS, batch: rows }];
        for run in self.pending_runs.drain(..) {
            let packets = write_saved_structs(run.into_iter(), |packet| packet.flow_hash);
            saved.push(SavedBatch { side: side::PENDING_PACKETS, batch: packets });
        }
        saved
    }

    fn bytes(&self) -> usize {
        self.table.bytes() + self.list_bytes + self.pending_runs.iter().map(allocated_bytes).sum::<usize>()
    }

    /// Each packet may open a connection, and the table grows by doubling.
    fn peak_bytes(&self, incoming_rows: usize) -> usize {
        let max_connections = self.table.len() + incoming_rows + self.pending_packet_count();
        let growth =
            if max_connections > self.table.capacity() { 2 * max_connections * BYTES_PER_CONNECTION } else { 0 };
        self.bytes() + growth + incoming_rows * size_of::<TrackedPacket>()
    }

    /// Reduces the pending packets, then the open connections, and then the pending rows.
    fn evict(&mut self, max_bytes: usize, incoming_rows: usize, evictions: &mut Vec<Eviction>) {
        // The number of connections that fit in an eighth of the budget. Each pending packet may open one.
        let connection_budget = (max_bytes / 8 / BYTES_PER_CONNECTION).max(1);
        let mut evicted_connections = 0;

        // If too many packets are pending, the oldest runs are processed without waiting for earlier packets. No row
        // is dropped, but the results are no longer exact.
        while self.pending_packet_count() > connection_budget {
            let mut oldest_run = self.pending_runs.remove(0);
            oldest_run.reverse();
            self.process_block(&mut oldest_run, &mut Vec::new());
            if self.table.len() > 2 * connection_budget {
                evicted_connections += self.evict_connections(connection_budget / 2);
            }
            evictions.push(Eviction::dropped(EvictionScope::History, 0));
        }

        if self.peak_bytes(incoming_rows) > max_bytes {
            evicted_connections += self.evict_connections(connection_budget / 2);
        }
        if evicted_connections > 0 {
            evictions.push(Eviction::dropped(EvictionScope::History, evicted_connections));
        }

        self.evict_pending_rows(max_bytes / 4, evictions);
    }
}
