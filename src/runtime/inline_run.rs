//! Runs a plan on the caller's thread, with one low level and one shard. The library's `Engine` is built on this.

use super::ingest::{BatchBuilder, Burst, ExportReader, MessageFinder, Reassembled, TcpStreams, WorkerBatch};
use super::input_clock::{InputClock, TimeExtent};
use super::output::RowCollector;
use super::settings::Settings;
use super::shedding::ShedSpan;
use crate::exec::{BatchPool, Destination, LowLevel, MessageBuffer, Shard, Watermark};
use crate::extension::Row;
use crate::metrics::WorkerCounters;
use crate::packet::schema::field;
use crate::packet::{Frames, Source, layer};
use crate::sql::physical::Plan;
use crate::types::time::{END, Interval, START};
use crate::types::{Batch, ScalarRef, Type};

const POOLED_BATCHES: usize = 16;

pub struct InlineRun<'p> {
    plan: &'p Plan,
    settings: Settings,
    clock: InputClock,
    /// The number of frames and rows so far, which is also the next ordinal.
    input_count: u64,
    /// The times that the input has covered so far.
    observed: Interval,
    export_reader: ExportReader,
    tcp_streams: TcpStreams,
    message_finder: MessageFinder,
    reassembled: Reassembled,
    batch_builder: BatchBuilder,
    input_batches: BatchPool,
    low_level: LowLevel,
    shard: Shard<'p>,
    messages: MessageBuffer,
    collector: RowCollector<'p>,
    counters: WorkerCounters,
    pub evicted_rows: u64,
}

impl<'p> InlineRun<'p> {
    pub fn new(plan: &'p Plan, settings: Settings) -> InlineRun<'p> {
        let is_live = false;
        let mut context = settings.exec_context(plan, is_live);
        // The rows of declared inputs are not partitioned by key.
        context.is_partitioned = false;
        let mut export_reader = ExportReader::new(&settings);
        export_reader.set_plan(plan, &settings, is_live);
        let input_batches = BatchPool::new(POOLED_BATCHES);
        InlineRun {
            plan,
            clock: InputClock::INITIAL,
            input_count: 0,
            observed: Interval { from: END, to: START },
            export_reader,
            tcp_streams: TcpStreams::new(&settings, 1),
            message_finder: MessageFinder::new(plan, &settings),
            reassembled: Reassembled::default(),
            batch_builder: BatchBuilder::new(plan, &settings, input_batches.clone(), is_live),
            input_batches,
            low_level: LowLevel::new(plan, 0, &context),
            shard: Shard::new(plan, 0, &context),
            messages: MessageBuffer::new(BatchPool::new(POOLED_BATCHES)),
            collector: RowCollector::new(plan),
            counters: WorkerCounters::default(),
            evicted_rows: 0,
            settings,
        }
    }

    /// Returns the most frames or rows that one call may push.
    pub fn batch_rows(&self) -> usize {
        self.settings.batch_rows_for(self.plan)
    }

    pub fn push_frames(&mut self, frames: Frames) {
        self.export_reader.process_captured(&frames, self.clock, &mut self.reassembled);
        self.process_burst(frames);
        self.publish_watermark();
    }

    fn process_burst(&mut self, frames: Frames) {
        let shed_spans = &[ShedSpan { end: frames.list.len(), shed_factor: 1 }];
        let (streams, reassembled) = (&self.tcp_streams, &mut self.reassembled);
        self.message_finder.find_messages(streams, streams.next_burst(), frames, shed_spans, reassembled, || false);
        let extent = TimeExtent::from_frames(frames.list);
        let burst = Burst {
            frames,
            extent,
            clock_before: self.clock,
            first_packet_number: self.input_count,
            shed_spans,
            reassembled,
            sensor: None,
            is_from_flow_socket: false,
        };
        let mut batches = [WorkerBatch::default()];
        self.batch_builder.decode(&burst, &mut batches, &mut self.counters).record_in(&mut self.low_level);

        let max_rows = self.settings.max_unsent_rows(self.plan);
        while !batches[0].push_to_low_level(
            max_rows,
            &mut self.counters,
            &mut self.low_level,
            &mut self.messages,
            &self.input_batches,
        ) {
            self.run_until_idle();
        }
        self.clock.observe_extent(&extent);
        self.input_count += frames.list.len() as u64;
        self.observed = self.observed.hull(Interval { from: extent.earliest, to: extent.latest });
    }

    /// Processes rows that have their own columns and `time_ns`. The other time fields and the hidden columns are filled in.
    pub fn push_rows(&mut self, source: Source, batch: &mut Batch) {
        let times = std::mem::take(&mut batch.columns[field::TIME_NS].words);
        for index in 0..field::LEN {
            batch.columns[index].fill(field::type_of(index), times.iter().map(|&time| field::time_value(index, time)));
        }
        batch.columns[field::LAYERS].fill_constant(Type::Integer, ScalarRef::Inline(layer::FRAME.into()), batch.len);
        batch.columns[field::ORDINAL].words.extend((self.input_count as i64..).take(batch.len));
        batch.times = Interval { from: END, to: START };
        for time in times {
            self.clock.observe(time);
            batch.columns[field::ARRIVAL_WATERMARK].words.push(self.clock.arrival_watermark(self.settings.lateness_ns));
            batch.times = batch.times.hull(Interval { from: time, to: time + 1 });
        }

        self.low_level.push(source, batch, 1, &mut self.messages);
        self.input_count += batch.len as u64;
        self.observed = self.observed.hull(Interval { to: batch.times.to - 1, ..batch.times });
        self.publish_watermark();
    }

    /// Closes the windows that end at or before `time`.
    pub fn advance_to(&mut self, time: i64) {
        self.clock.now = self.clock.now.max(time + self.settings.lateness_ns);
        self.observed = self.observed.hull(Interval { from: time, to: time });
        self.publish_watermark();
    }

    pub fn finish(&mut self) {
        let no_frames = Frames { list: &[], buffer: &[], interfaces: &[] };
        self.export_reader.process_captured(&no_frames, self.clock, &mut self.reassembled);
        self.export_reader.finish(&mut self.reassembled);
        self.tcp_streams.finish(&mut self.reassembled.anomalies);
        self.process_burst(no_frames);
        let observed = Interval { from: self.observed_from(), ..self.observed };
        self.low_level.advance(Watermark { observed, ..Watermark::FINAL }, || 0);
        self.run_until_idle();
    }

    pub fn take_rows(&mut self) -> Vec<Row> {
        std::mem::take(&mut self.collector.rows)
    }

    pub fn counters(&self) -> WorkerCounters {
        self.counters.including_low_level(self.plan, &self.low_level)
    }

    /// A flow record can begin before the first frame.
    fn observed_from(&self) -> i64 {
        self.observed.from.min(self.export_reader.earliest_flow_time)
    }

    fn publish_watermark(&mut self) {
        let time = self.reassembled.flow_lag.delay(self.clock.arrival_watermark(self.settings.lateness_ns));
        let observed = Interval { from: self.observed_from(), to: END };
        self.low_level.advance(Watermark { time, ordinal: self.input_count as i64, is_last: false, observed }, || 0);
        self.run_until_idle();
    }

    fn run_until_idle(&mut self) {
        loop {
            for (destination, message) in std::mem::take(&mut self.messages.outgoing) {
                match destination {
                    Destination::Shard(_) => self.shard.receive(message, &mut self.messages),
                    Destination::Output => self.collector.receive(message, &self.messages.batch_pool),
                }
            }
            if !self.shard.step(&mut self.messages) && !self.low_level.step(&mut self.messages) {
                break;
            }
        }
        self.evicted_rows += self.shard.take_eviction_stats().evicted_rows;
        self.collector.collect_ready_rows();
    }
}
