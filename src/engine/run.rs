//! One run of compiled queries, which checks and buffers the caller's input.

use super::compiler::Queries;
use super::error::InputError;
use crate::extension::{DataType, Row, Value};
use crate::packet::schema::field;
use crate::packet::{Anomaly, CaptureRecord, Frame, Frames, Interface, LinkType, Source};
use crate::runtime::{InlineRun, Settings};
use crate::types::time::MAX_PACKET_TIME;
use crate::types::{Batch, Type};

/// The input is processed whenever this much of it has been buffered.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
const MAX_FRAME_BYTES: usize = 16 << 20;

/// Counts the input that the queries have not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The frames, messages and rows that arrived after a query's window had closed.
    pub late: u64,
    /// The frames whose headers could not all be decoded.
    pub undecoded_frames: u64,
    /// The messages of streams such as `DNS` that were malformed or incomplete.
    pub skipped_messages: u64,
    /// The groups and rows that were dropped to stay within the memory limit.
    pub evicted: u64,
}

/// One run of some [`Queries`].
///
/// The times of the input advance the engine's clock, and a window closes when that clock has passed its end by the
/// [lateness](crate::Compiler::lateness). The rows of an ALERT are returned like those of a QUERY, without the life cycle of
/// alerts. The rows of a STORE are not kept.
pub struct Engine<'q> {
    queries: &'q Queries,
    run: InlineRun<'q>,
    interface: Interface,
    /// The frames that have not been processed, and their bytes.
    records: Vec<CaptureRecord>,
    frame_bytes: Vec<u8>,
    /// The rows that have not been processed, and the index of their input. There are never both rows and frames.
    rows: Batch,
    row_input: usize,
    has_finished: bool,
}

impl<'q> Engine<'q> {
    pub fn new(queries: &'q Queries) -> Engine<'q> {
        let settings = Settings::fixed(1, queries.memory_bytes, queries.lateness_ns, queries.seed);
        Engine {
            queries,
            run: InlineRun::new(&queries.plan, settings),
            interface: Interface { name: None, link_number: queries.link_number },
            records: Vec::new(),
            frame_bytes: Vec::new(),
            rows: Batch::default(),
            row_input: 0,
            has_finished: false,
        }
    }

    /// Adds a frame. `time_ns` is in nanoseconds since 1970. `wire_length` exceeds the length of `captured` if the capture
    /// has truncated the frame.
    pub fn push_frame(&mut self, time_ns: i64, captured: &[u8], wire_length: usize) -> Result<(), InputError> {
        self.check_time(time_ns)?;
        let wire_length = wire_length.max(captured.len());
        if wire_length > MAX_FRAME_BYTES {
            return Err(InputError::FrameTooLong(wire_length));
        }
        if self.rows.len > 0
            || self.frame_bytes.len() >= MAX_BUFFERED_BYTES
            || self.records.len() >= self.run.batch_rows()
        {
            self.process_buffered_input();
        }

        self.records.push(CaptureRecord {
            time: time_ns,
            start: self.frame_bytes.len() as u32,
            caplen: captured.len() as u32,
            len: wire_length as u32,
            link: LinkType::from_number(self.interface.link_number),
            interface: 0,
        });
        self.frame_bytes.extend_from_slice(captured);
        Ok(())
    }

    /// Adds a row to a stream that [`Compiler::input`](crate::Compiler::input) has declared. `values` has one value for each
    /// declared column.
    pub fn push_row(&mut self, input: &str, time_ns: i64, values: &[Value]) -> Result<(), InputError> {
        self.check_time(time_ns)?;
        let inputs = &self.queries.inputs;
        let index = inputs.iter().position(|schema| schema.name.eq_ignore_ascii_case(input));
        let index = index.ok_or_else(|| InputError::UnknownInput(input.into()))?;
        let columns = &inputs[index].columns;
        if values.len() != columns.len() - 1 {
            return Err(InputError::WrongValueCount { expected: columns.len() - 1, found: values.len() });
        }
        if let Some((_, (column, ty))) = values.iter().zip(&columns[1..]).find(|(value, (_, ty))| !value.fits(*ty)) {
            return Err(InputError::WrongType { column: column.clone(), expected: DataType::from_type(*ty) });
        }

        if !self.records.is_empty() || index != self.row_input || self.rows.len >= self.run.batch_rows() {
            self.process_buffered_input();
        }
        if self.rows.len == 0 {
            let types = [Type::Integer; field::COLUMNS].into_iter().chain(columns.iter().map(|(_, ty)| *ty));
            self.rows.reset(Vec::from_iter(types).into_iter());
            self.row_input = index;
        }
        self.rows.columns[field::TIME_NS].words.push(time_ns);
        for (column, value) in self.rows.columns[field::COLUMNS + 1..].iter_mut().zip(values) {
            value.with_scalar(|scalar| column.push(scalar));
        }
        self.rows.len += 1;
        Ok(())
    }

    /// Declares that all the input before `time_ns` has been pushed, which closes the windows that end at or before it.
    pub fn advance_to(&mut self, time_ns: i64) -> Result<(), InputError> {
        self.check_time(time_ns)?;
        self.process_buffered_input();
        self.run.advance_to(time_ns);
        Ok(())
    }

    /// Ends the input, closes every window, and returns the rows that have not been taken.
    pub fn finish(&mut self) -> Vec<Row> {
        self.process_buffered_input();
        if !std::mem::replace(&mut self.has_finished, true) {
            self.run.finish();
        }
        self.run.take_rows()
    }

    /// Returns the rows that have become ready since the last call. They wait in memory until then, outside the limit.
    ///
    /// Each call processes the buffered input, so it is faster to call this once for many frames.
    pub fn take_rows(&mut self) -> Vec<Row> {
        self.process_buffered_input();
        self.run.take_rows()
    }

    /// Returns the counts up to the latest call of [`Self::take_rows`], [`Self::advance_to`] or [`Self::finish`].
    pub fn statistics(&self) -> Statistics {
        let counters = self.run.counters();
        let count = |anomaly| counters.anomalies.by_stream().map(|(_, stream)| stream.count(anomaly)).sum::<u64>();
        Statistics {
            late: counters.late + count(Anomaly::Late),
            undecoded_frames: counters.decode_errors.iter().sum(),
            skipped_messages: count(Anomaly::Malformed) + count(Anomaly::Incomplete),
            evicted: self.run.evicted_rows,
        }
    }

    fn check_time(&self, time_ns: i64) -> Result<(), InputError> {
        match time_ns {
            _ if self.has_finished => Err(InputError::Finished),
            0..MAX_PACKET_TIME => Ok(()),
            _ => Err(InputError::TimeOutOfRange(time_ns)),
        }
    }

    fn process_buffered_input(&mut self) {
        if self.rows.len > 0 {
            self.run.push_rows(Source::File(self.row_input), &mut self.rows);
            self.rows.len = 0;
        }
        if !self.records.is_empty() {
            let mut list = Vec::with_capacity(self.records.len());
            self.records.drain(..).for_each(|record| Frame::decode(record, &self.frame_bytes, &mut list));
            let interfaces = std::slice::from_ref(&self.interface);
            self.run.push_frames(Frames { list: &list, buffer: &self.frame_bytes, interfaces });
            self.frame_bytes.clear();
        }
    }
}
