//! What only the state machines can show: that state survives a change of plans, is given back, and is sieved.

use super::*;
use crate::packet::schema::field;
use crate::packet::{FIELDS, layer};
use crate::sql;
use crate::sql::parser::SourceText;
use crate::sql::physical::Plan;
use crate::types::time::{END, Interval, SECOND};
use crate::types::{Batch, Loss, Type, hash};

const START: i64 = 1_000 * SECOND;

/// One of each operator and of each large state. A session and a running group may stay open across any moment.
const QUERIES: [&str; 14] = [
    "SELECT tb, srcIP, count(DISTINCT len), stddev(len), arg_max(ttl, len), bit_and(ttl), approx_count_distinct(len), top_k(ttl, 2), frequency(count_min(ttl), 1) FROM PKT GROUP BY time/7 AS tb, srcIP",
    "SELECT t, srcIP, rate(sum(len)), median(len) FROM PKT GROUP BY hop(9s, 3s) AS t, srcIP",
    "SELECT t, srcIP, count(*), window_end() FROM PKT GROUP BY session(1500ms) AS t, srcIP",
    "SELECT t, srcIP, sum(len), last(ttl) FROM PKT GROUP BY rows(5) AS t, srcIP",
    "QUERY q (early = 1s): SELECT tb, srcIP, sum(len) FROM PKT GROUP BY time/20 AS tb, srcIP HAVING count(*) > 5",
    "QUERY q (expire = 3s): SELECT time, srcIP, count(*), running(count(DISTINCT len)) FROM PKT GROUP BY time, srcIP CLOSING_WHEN running(sum(len)) > 900",
    "SELECT t, count(*), running(avg(len)) FROM PKT WHERE len = 7 GROUP BY hop(4s, 2s) AS t WITH FILL",
    "SELECT time, len, lag(len, 2) OVER w, zscore(len, 3) OVER w, dense_rank() OVER w, first_value(ttl) OVER w, count(DISTINCT ttl) OVER w FROM PKT WINDOW w AS (PARTITION BY srcIP ORDER BY time)",
    "SELECT time, sum(len) OVER (PARTITION BY ttl ORDER BY timestamp RANGE 5s PRECEDING) FROM PKT",
    "SELECT time, len, rank() OVER (PARTITION BY time/9 ORDER BY len) FROM PKT",
    "SELECT a.time_ms, b.time_ms FROM PKT a FULL JOIN PKT b ON a.srcIP = b.srcIP AND a.len < b.len AND b.time_ms BETWEEN a.time_ms - 1200 AND a.time_ms + 2500",
    "SELECT a.time, b.len FROM PKT a LEFT JOIN PKT b ON a.len = b.len AND a.time/4 = b.time/4 + 1",
    "SELECT a.time_ms FILTER_JOIN(time, 4) FROM PKT a, PKT b WHERE a.srcIP = b.srcIP AND b.len < 9",
    "SELECT tb, srcIP, sum(len) AS n FROM PKT GROUP BY time/7 AS tb, srcIP ORDER BY n LIMIT 2",
];

fn compile(text: &str) -> Plan {
    sql::compile(&[SourceText { origin: "test".into(), stem: "test".into(), text: text.into() }], &Default::default())
        .ok()
        .unwrap()
}

fn context(shards: usize) -> ExecContext {
    let (account, plenty) = (MemoryPool::new(usize::MAX), 1 << 20);
    ExecContext {
        shards,
        batch_rows: 5,
        table_groups: 9,
        table_bytes: plenty,
        stage_bytes: plenty,
        seed: 0,
        account,
        may_summarise: false,
        mirror_weight: 1,
        reserved_bytes: 0,
        is_partitioned: true,
    }
}

/// The ten packets of one second, from these sources.
fn packets(second: i64, sources: std::ops::Range<i64>) -> Batch {
    let (mut batch, from) = (Batch::default(), START + second * SECOND);
    batch.reset([Type::Integer; field::COLUMNS].into_iter());
    (batch.len, batch.times) = (10, Interval { from, to: from + SECOND });
    for (at, column) in batch.columns.iter_mut().enumerate() {
        let value = |row: i64| {
            let (time, draw) = (from + row * SECOND / 10, |below: i64| {
                hash::bucket(hash::stir(hash::start(at as u64), (10 * second + row) as u64), below as usize) as i64
            });
            Some(match (at, FIELDS.get(at).and_then(|field| field.time_unit)) {
                (_, Some(unit)) => time / unit,
                (field::ORDINAL | field::HORIZON, _) => time,
                (field::LAYERS, _) => layer::FRAME.into(),
                (field::SOURCE_ADDRESS, _) => sources.start + draw(sources.end - sources.start),
                (field::LEN, _) => draw(100),
                _ => draw(4),
            })
        };
        column.fill(FIELDS.get(at).map_or(Type::Integer, |field| field.ty), (0..10).map(value));
    }
    batch
}

/// A worker and its shards, run in turn on one thread.
struct Machine<'p> {
    workers: Vec<LowLevel>,
    shards: Vec<Shard<'p>>,
    dock: OutputBuffer,
    shipped_rows: usize,
    /// Each with its window's end first and its quality last.
    rows: Vec<String>,
}

impl<'p> Machine<'p> {
    fn new(plan: &'p Plan, context: &ExecContext) -> Machine<'p> {
        let (workers, shards) =
            (0..context.shards).map(|n| (LowLevel::new(plan, n, context), Shard::new(plan, n, context))).unzip();
        Machine { workers, shards, dock: OutputBuffer::new(BatchPool::new(1)), shipped_rows: 0, rows: Vec::new() }
    }

    fn advance(&mut self, watermark: i64, is_last: bool) {
        let mark = Watermark {
            watermark,
            ordinal: watermark,
            is_last,
            observed: Interval { from: START, to: if watermark == END { START + 60 * SECOND } else { END } },
        };
        for worker in &mut self.workers {
            worker.advance(mark, || 0);
            while worker.step(&mut self.dock) {}
        }
        let sizes = self
            .dock
            .outgoing
            .iter()
            .map(|(_, message)| if let Message::Rows { batch, .. } = message { batch.len } else { 0 });
        self.shipped_rows += sizes.sum::<usize>();
        while !self.dock.outgoing.is_empty() || self.shards.iter_mut().any(|shard| shard.step(&mut self.dock)) {
            for (destination, message) in std::mem::take(&mut self.dock.outgoing) {
                match (destination, message) {
                    (Destination::Shard(shard), message) => self.shards[shard].receive(message, &mut self.dock),
                    (_, Message::Rows { batch, .. }) => self.rows.extend((0..batch.len).map(|row| {
                        let cells =
                            batch.columns.iter().map(|column| format!("{} ", column.cell(row).display(column.ty)));
                        format!(
                            "{} {}{}",
                            batch.times.to.saturating_sub(START) / SECOND,
                            cells.collect::<String>(),
                            batch.grade.quality.name()
                        )
                    })),
                    _ => {}
                }
            }
        }
    }

    /// The watermark stays a second behind, so that some panes are always open.
    fn run(&mut self, seconds: std::ops::Range<i64>, sources: impl Fn(i64) -> std::ops::Range<i64>) {
        for second in seconds {
            self.workers[0].push(crate::packet::Source::Frames, &packets(second, sources(second)), 1, &mut self.dock);
            self.advance(START + second * SECOND, false);
        }
    }

    fn finish(mut self) -> Vec<String> {
        self.advance(END, true);
        self.rows.sort();
        self.rows
    }
}

#[test]
fn every_operator_goes_on_after_its_state_is_saved_and_sharded_anew() {
    for (text, plan) in QUERIES.map(|text| (text, compile(text))) {
        let mut whole = Machine::new(&plan, &context(1));
        whole.run(0..60, |_| 0..9);
        let (expected, mut machine) = (whole.finish(), Machine::new(&plan, &context(2)));
        assert!(expected.len() > 10, "{text}");
        for (from, to, shards) in [(0, 13, 3), (13, 14, 1), (14, 14, 2), (14, 31, 1), (31, 60, 2)] {
            machine.run(from..to, |_| 0..9);
            machine.advance(START + (to - 1) * SECOND, true);
            let saved: Vec<SavedState> = machine.shards.into_iter().flat_map(Shard::save).collect();
            machine = Machine { rows: machine.rows, ..Machine::new(&plan, &context(shards)) };
            Shard::restore(&mut machine.shards, &saved, START + to * SECOND);
        }
        assert_eq!(machine.finish(), expected, "{text}");
    }
}

#[test]
fn no_operator_keeps_the_keys_that_have_gone_quiet() {
    for text in QUERIES
        .map(|text| if text.starts_with("SELECT") { format!("QUERY q (expire = 8s): {text}") } else { text.into() })
    {
        let plan = compile(&text);
        let peaks = [200, 2000].map(|seconds| {
            let context = context(1);
            Machine::new(&plan, &context).run(0..seconds, |second| 9 * second..9 * second + 9);
            context.account.peak()
        });
        assert!(peaks[1] < peaks[0] * 3 / 2, "{text}: {peaks:?}");
    }
}

#[test]
fn a_loss_marks_the_rows_that_draw_on_it_and_no_others() {
    let marked = |text: &str| {
        let plan = compile(text);
        let mut machine = Machine::new(&plan, &context(1));
        machine.run(0..20, |_| 0..1);
        machine.workers[0].lose(Loss::of(Interval::closing(START + 21 * SECOND)));
        machine.run(20..60, |_| 0..1);
        let end = |row: &String| row.split(' ').next().unwrap().parse::<i64>().unwrap();
        let ends: Vec<i64> = machine.finish().iter().filter(|row| row.ends_with("lower_bound")).map(end).collect();
        [ends.iter().min().copied().unwrap(), ends.iter().max().copied().unwrap()]
    };
    assert_eq!(marked("SELECT count(*) FROM PKT GROUP BY hop(10s, 2s)"), [22, 30]);
    assert_eq!(marked("SELECT count(*) FROM PKT GROUP BY session(2s)"), [62, 62]);
    assert_eq!(marked("SELECT count(*) FROM PKT GROUP BY time WITH FILL"), [21, 21]);
    assert_eq!(marked("SELECT running(count(*)) FROM PKT GROUP BY time/5 HAVING window_seconds() > 0"), [25, 60]);
    assert_eq!(
        marked("QUERY q (early = 1s): SELECT count(*) FROM PKT GROUP BY time/20 HAVING count(*) > 70"),
        [28, 28]
    );
    assert_eq!(marked("SELECT lag(count(*)) OVER (ORDER BY time) FROM PKT GROUP BY time"), [21, 22]);
    let [first, last] = marked("SELECT baseline(count(*), 5) OVER (ORDER BY time) FROM PKT GROUP BY time");
    assert!(first == 21 && (26..=31).contains(&last), "{last}");
    assert_eq!(marked("SELECT a.len FROM PKT a LEFT JOIN PKT b ON abs(a.time - b.time) <= 3"), [21, 27]);
    assert_eq!(marked("SELECT lag(count(*)) OVER (ORDER BY time) FROM PKT WHERE time >= 1030 GROUP BY time"), [31, 31]);
    assert_eq!(marked("SELECT a.len FROM PKT a JOIN PKT b ON b.time BETWEEN a.time AND a.time + 3"), [21, 24]);
}

#[test]
fn a_filter_join_stops_packets_before_the_rings() {
    let plan = compile("SELECT a.len FILTER_JOIN(time, 1) FROM PKT a, PKT b WHERE a.srcIP = b.srcIP AND b.len = 0");
    let [sieved, whole] = [true, false].map(|is_partitioned| {
        let mut machine = Machine::new(&plan, &ExecContext { is_partitioned, ..context(2) });
        machine.run(0..60, |_| 0..9);
        (machine.shipped_rows, machine.finish())
    });
    assert!(sieved.0 * 5 < whole.0 && sieved.1 == whole.1 && !whole.1.is_empty(), "{} of {}", sieved.0, whole.0);
}
