//! CONN. Both directions' packets come here from all workers, are put back in order, and make connections.
//!
//! A connection ends by the times of its own packets, and a timer only finds that it has. So the rows
//! depend neither on the watermarks' pace nor on which other connections share the shard.

mod state;
mod table;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use state::{Connection, Key, Packet, Row};
use table::{CONNECTION_BYTES, Open};

use crate::exec::ExecContext;
use crate::exec::hash_table::BLOCK;
use crate::exec::memory::{Eviction, Part};
use crate::exec::operator::{EmitContext, Operator, OperatorInput};
use crate::sql::physical::{ConnectionTracking, Stage, connection_columns};
use crate::types::time::{END, Interval, SECOND, START};
use crate::types::{Batch, ScalarRef, Type, hash};

/// The sides under which connections and rows are saved, and the packets that wait for their turn.
const SAVED: usize = 1;
const WAITING: usize = 2;

pub struct Connections {
    tracking: ConnectionTracking,
    types: Vec<Type>,
    batch_rows: usize,
    /// Each batch's packets, last first, until all that come before them have.
    waiting: Vec<Vec<Packet>>,
    open: Open,
    /// By the second. An entry counts only while its connection has that timer.
    timers: BTreeMap<i64, Vec<u32>>,
    ended: BTreeMap<i64, Vec<Row>>,
    /// What the timers and the rows take.
    listed_bytes: usize,
    /// No row is filed under an earlier time, as those have left.
    closed_until: i64,
}

fn push_counted<T>(lists: &mut BTreeMap<i64, Vec<T>>, second: i64, item: T, bytes: &mut usize) {
    let list = lists.entry(second).or_default();
    let before = list.capacity();
    list.push(item);
    *bytes += (list.capacity() - before) * size_of::<T>();
}

fn bytes_of<T>(list: &Vec<T>) -> usize {
    list.capacity() * size_of::<T>()
}

impl Connections {
    pub fn new(stage: &Stage, tracking: ConnectionTracking, context: &ExecContext) -> Connections {
        let (waiting, open, timers, ended) = Default::default();
        let types = stage.columns.iter().map(|column| column.key.ty).chain([Type::Integer]).collect();
        Connections {
            tracking,
            types,
            batch_rows: context.batch_rows,
            waiting,
            open,
            timers,
            ended,
            listed_bytes: 0,
            closed_until: START,
        }
    }

    /// Takes the waiting packets before an ordinal, in order.
    fn take_waiting(&mut self, until: i64) {
        let head = |(at, run): (usize, &Vec<Packet>)| {
            Some(Reverse((run.last().filter(|next| next.ordinal < until)?.ordinal, at)))
        };
        let (mut waiting, mut block, mut hashes) = (std::mem::take(&mut self.waiting), Vec::new(), Vec::new());
        let mut heads: BinaryHeap<_> = waiting.iter().enumerate().filter_map(head).collect();
        while let Some(Reverse((_, at))) = heads.pop() {
            let last = heads.peek().map_or(until - 1, |Reverse((ordinal, _))| *ordinal);
            while let Some(packet) = waiting[at].pop_if(|next| next.ordinal <= last) {
                block.push(packet);
                if block.len() == BLOCK {
                    self.take_block(&mut block, &mut hashes);
                }
            }
            heads.extend(head((at, &waiting[at])));
        }
        self.take_block(&mut block, &mut hashes);
        waiting.retain(|run| !run.is_empty());
        self.waiting = waiting;
    }

    fn take_block(&mut self, packets: &mut Vec<Packet>, hashes: &mut Vec<u64>) {
        self.open.look_ahead(packets, hashes);
        packets.drain(..).zip(hashes).for_each(|(packet, hash)| self.take_packet(&packet, *hash));
    }

    #[inline]
    fn take_packet(&mut self, packet: &Packet, hash: u64) {
        let (Packet { key, time, .. }, tracking, mut row) = (*packet, self.tracking, None);
        let known = self.open.find(hash, &key);
        let number = known.unwrap_or_else(|| self.open.add(key, Connection::new(packet)));
        let (_, own) = self.open.at(number);
        let deadline = own.deadline(&key, &tracking);
        if known.is_some() && (deadline <= time || own.is_replaced_by(packet)) {
            row = Some(Row { key, connection: *own, time: time.min(deadline), is_final: 1 });
            (*own, own.timer) = (Connection::new(packet), own.timer);
        } else if own.is_due_a_row(time, &tracking) {
            row = Some(Row { key, connection: *own, time, is_final: 0 });
            own.restart(time);
        }
        own.add(packet);
        let second = own.deadline(&key, &tracking) / SECOND;
        if second < own.timer {
            own.timer = second;
            push_counted(&mut self.timers, second, number, &mut self.listed_bytes);
        }
        row.into_iter().for_each(|row| self.file(row));
    }

    fn file(&mut self, row: Row) {
        let time = row.time.max(self.closed_until);
        push_counted(&mut self.ended, time / SECOND, Row { time, ..row }, &mut self.listed_bytes);
    }

    /// Looks at the connections of the first timer, if its second is before this one.
    fn run_timer(&mut self, before: i64) -> bool {
        let Some((second, numbers)) =
            self.timers.first_entry().filter(|first| *first.key() < before).map(|first| first.remove_entry())
        else {
            return false;
        };
        self.listed_bytes -= bytes_of(&numbers);
        for number in numbers {
            let (key, own) = self.open.at(number);
            let time = own.deadline(key, &self.tracking);
            if own.timer == second && time / SECOND > second {
                own.timer = time / SECOND;
                push_counted(&mut self.timers, own.timer, number, &mut self.listed_bytes);
            } else {
                self.end(number, second, END);
            }
        }
        // The memory that a burst has left free goes back.
        if self.open.len() < self.open.capacity() / 8 {
            self.rebuild(|_| true);
        }
        true
    }

    /// Ends a connection that has this timer, at its deadline or else by this time.
    fn end(&mut self, number: u32, timer: i64, latest: i64) {
        let (key, connection) = *self.open.at(number);
        if connection.timer == timer {
            self.open.remove(number);
            self.file(Row {
                key,
                connection,
                time: connection.deadline(&key, &self.tracking).min(latest),
                is_final: 1,
            });
        }
    }

    /// Ends a batch of the open connections with the input.
    fn end_some(&mut self, end: i64) -> bool {
        let Some(mut first) = self.timers.first_entry() else { return false };
        let (second, kept) = (*first.key(), first.get().len().saturating_sub(self.batch_rows));
        let numbers = first.get_mut().split_off(kept);
        if kept == 0 {
            self.listed_bytes -= bytes_of(&first.remove());
        }
        numbers.into_iter().for_each(|number| self.end(number, second, end));
        true
    }

    /// Gives some rows of the first second that has any, if that is before this one.
    fn write_rows(&mut self, before: i64, out: &mut Batch) -> bool {
        let Some(mut first) = self.ended.first_entry().filter(|first| *first.key() < before) else { return false };
        let (second, kept) = (*first.key(), first.get().len().saturating_sub(self.batch_rows));
        let rows = &first.get()[kept..];
        out.reset(self.types.iter().copied());
        (out.len, out.times) = (rows.len(), Interval::closing((second + 1).saturating_mul(SECOND)));
        if let [pane, digest, fields @ .., since] = &mut out.columns[..] {
            pane.words.resize(rows.len(), second);
            digest.words.extend(rows.iter().map(|row| row.connection.digest));
            fields
                .iter_mut()
                .zip(connection_columns())
                .for_each(|(column, at)| rows.iter().for_each(|row| row.push(at, column)));
            since.words.extend(rows.iter().map(|row| row.connection.since(&row.key, &self.tracking)));
        }
        first.get_mut().truncate(kept);
        if kept == 0 {
            self.listed_bytes -= bytes_of(&first.remove());
        }
        true
    }

    fn restore(&mut self, key: Key, connection: Connection) {
        push_counted(&mut self.timers, connection.timer, self.open.add(key, connection), &mut self.listed_bytes);
    }

    fn rebuild(&mut self, keeps: impl Fn(&Connection) -> bool) {
        self.listed_bytes -= std::mem::take(&mut self.timers).values().map(bytes_of).sum::<usize>();
        let old = std::mem::take(&mut self.open);
        old.iter().filter(|(_, own)| keeps(own)).for_each(|&(key, connection)| self.restore(key, connection));
    }

    /// Keeps this many of the heaviest, and gives how many have gone.
    fn keep_open(&mut self, count: usize) -> usize {
        let rank = |own: &Connection| Reverse((own.heft(), hash::finish(own.digest as u64)));
        let mut ranks: Vec<_> = self.open.iter().map(|(_, own)| rank(own)).collect();
        let Some(first_lost) = (count < ranks.len()).then(|| *ranks.select_nth_unstable(count).1) else { return 0 };
        self.rebuild(|own| rank(own) < first_lost);
        ranks.len() - self.open.len()
    }
}

impl Operator for Connections {
    fn accept(&mut self, input: OperatorInput) {
        if let (SAVED, [.., written]) = (input.side, input.columns) {
            for row in
                input.rows.iter().map(|&row| bytemuck::pod_read_unaligned::<Row>(written.cell(row as usize).bytes()))
            {
                if row.time == END { self.restore(row.key, row.connection) } else { self.file(row) }
            }
            return;
        }
        if let (WAITING, [.., written]) = (input.side, input.columns) {
            let packet = |&row: &u32| bytemuck::pod_read_unaligned(written.cell(row as usize).bytes());
            return self.waiting.push(input.rows.iter().map(packet).collect());
        }
        let [_, digest, source, destination, numbers @ ..] = input.columns else { return };
        let Some(numbers) = numbers.first_chunk().map(|numbers| numbers.map(|column| &column.words[..])) else {
            return;
        };
        let packet = |&row: &u32| {
            let row = row as usize;
            let [source_port, destination_port, protocol, bytes, flags, sequence, time, horizon, ordinal] =
                numbers.map(|words| words[row]);
            let ports = [source_port as u16, destination_port as u16];
            let (key, sender) = Key::of([source.cell(row), destination.cell(row)], ports, protocol as u8);
            // One that is late counts as of now, so that none is lost.
            let (digest, time) = (digest.words[row], time.max(horizon));
            Packet {
                key,
                digest,
                time,
                ordinal,
                bytes: bytes as u32,
                sequence: sequence as u32,
                flags: flags as u8,
                sender,
                padding: [0; 6],
            }
        };
        self.waiting.push(input.rows.iter().rev().map(packet).collect());
    }

    fn emit(&mut self, EmitContext { watermark, ordinal, observed, .. }: EmitContext, out: &mut Batch) -> bool {
        self.take_waiting(ordinal);
        let is_over = watermark >= END - 1;
        let before = if is_over { END } else { watermark.div_euclid(SECOND) };
        // A second's rows leave before the next timer makes more, so that a jump in time takes no memory.
        while !self.write_rows(before, out) {
            if !(if is_over { self.end_some(observed.to) } else { self.run_timer(before) }) {
                self.closed_until = if is_over { START } else { self.closed_until.max(before.saturating_mul(SECOND)) };
                return false;
            }
        }
        true
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        fn batch<T: bytemuck::Pod>(items: impl Iterator<Item = T>, digest: impl Fn(&T) -> i64) -> Batch {
            let mut saved = Batch::default();
            saved.reset([Type::Integer, Type::Integer, Type::String].into_iter());
            for item in items {
                let cells =
                    [ScalarRef::Word(0), ScalarRef::Word(digest(&item)), ScalarRef::Long(bytemuck::bytes_of(&item))];
                saved.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
                saved.len += 1;
            }
            saved
        }
        let open = self.open.iter().map(|&(key, connection)| Row { key, connection, time: END, is_final: 0 });
        let rows =
            batch(open.chain(std::mem::take(&mut self.ended).into_values().flatten()), |row| row.connection.digest);
        let waiting = self.waiting.drain(..).map(|run| (WAITING, batch(run.into_iter(), |packet| packet.digest)));
        [(SAVED, rows)].into_iter().chain(waiting).collect()
    }

    fn bytes(&self) -> usize {
        self.open.bytes() + self.listed_bytes + self.waiting.iter().map(bytes_of).sum::<usize>()
    }

    /// Each packet may open a connection, and the table grows by doubling.
    fn peak_bytes(&self, coming: usize) -> usize {
        let most_open = self.open.len() + coming + self.waiting.iter().map(Vec::len).sum::<usize>();
        let growth = if most_open > self.open.capacity() { 2 * most_open * CONNECTION_BYTES } else { 0 };
        self.bytes() + growth + coming * size_of::<Packet>()
    }

    fn give_up(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>) {
        let room = (most / 8 / CONNECTION_BYTES).max(1);
        let mut lost = 0;
        // Packets that cannot wait for their turn are taken as they are.
        while self.waiting.iter().map(Vec::len).sum::<usize>() > room {
            let mut oldest = self.waiting.remove(0);
            oldest.reverse();
            self.take_block(&mut oldest, &mut Vec::new());
            lost += if self.open.len() > 2 * room { self.keep_open(room / 2) } else { 0 };
            shortfalls.push(Eviction::lost(Part::History, 0));
        }
        if self.peak_bytes(coming) > most {
            lost += self.keep_open(room / 2);
        }
        shortfalls.extend((lost > 0).then(|| Eviction::lost(Part::History, lost)));
        while self.ended.values().map(bytes_of).sum::<usize>() > most / 4
            && let Some((&second, rows)) = self.ended.iter_mut().max_by_key(|(_, rows)| rows.capacity())
        {
            let (before, count) = (bytes_of(rows), rows.len());
            rows.sort_unstable_by_key(|row| Reverse((row.connection.heft(), row.connection.digest)));
            rows.truncate(count / 2);
            rows.shrink_to_fit();
            self.listed_bytes -= before - bytes_of(rows);
            self.ended.retain(|_, rows| !rows.is_empty());
            shortfalls.push(Eviction::lost(Part::Pane(second), count - count / 2));
        }
    }
}
