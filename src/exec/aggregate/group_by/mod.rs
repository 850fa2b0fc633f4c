//! GROUP BY, at both levels. Each open window has a table of its own, so closing one is a swap.
//!
//! A partial is a plain batch: the window, the keys, the count of rows, then each aggregate's state.

mod pruning;

use std::collections::{BTreeMap, VecDeque};

use super::aggregates::{AggregateState, Aggregates};
use super::heap_state::StateArena;
use crate::exec::ExecContext;
use crate::exec::hash_table::{GroupTable, Prober, WIDE};
use crate::exec::memory::Eviction;
use crate::exec::operator::{EmitContext, Operator, OperatorInput, emit_all};
use crate::sql::physical::{Grouping, Stage, Temporal};
use crate::types::time::{END, Interval};
use crate::types::{Batch, Column, ScalarRef, Type};

/// A combiner's tables are a quarter to a half full, and half of them may be on their way out.
const BYTES_PER_USED_BYTE: usize = 8;
/// The most windows that a combiner holds open, however few groups they have.
const COMBINER_WINDOWS: usize = 4096;
const WINDOW_BYTES: usize = 4096;
/// Beyond this, holding summaries that the shards will hold again saves little.
const COMBINER_LOOSE_BYTES: usize = 64 << 20;

/// A combiner that has made more groups than this for each row steps aside, for a multiple of the rows that showed it.
/// To make a group and drain it costs as much as to send a row or two, and a shared table saves that several times.
const MAX_GROUPS_PER_ROW: f64 = 0.4;
const MAX_SHARED_GROUPS_PER_ROW: f64 = 0.8;
const MIN_ROWS_TO_JUDGE: usize = 4096;
const ROWS_ASIDE_PER_ROW: usize = 8;

/// The rows that combiners have been offered, and the groups that they made of them.
#[derive(Clone, Copy, Default)]
pub struct Reduction {
    pub rows: u64,
    pub groups: u64,
}

struct Window {
    value: i64,
    end: i64,
    /// How many groups it has had, those already drained included.
    groups: usize,
    rows: usize,
    table: GroupTable,
    overflow: StateArena,
    /// Once it has been pruned, the most that any key can have lost.
    slack: Option<u64>,
}

impl Window {
    fn bytes(&self) -> usize {
        self.table.bytes() + self.overflow.bytes()
    }

    /// Its strings and large states, which no count of groups bounds.
    fn loose_bytes(&self) -> usize {
        self.table.string_bytes() + self.overflow.bytes()
    }

    /// Large states grow by doubling too.
    fn growth_bytes(&self, coming: usize) -> usize {
        self.table.growth_bytes(coming) + self.overflow.bytes()
    }
}

pub struct Aggregation {
    prober: Prober,
    aggregates: Aggregates,
    window_type: Type,
    key_count: usize,
    closes: Temporal,
    batch_rows: usize,
    gives_partials: bool,
    /// The most groups in a combiner's open windows, and the most bytes in their strings and summaries.
    limit: usize,
    most_loose_bytes: usize,
    most_windows: usize,
    /// The aggregate that shows a group to be heavy, and whether a group that lacks some rows is still an estimate.
    heft: Option<usize>,
    bears_pruning: bool,
    /// There is no GROUP BY, and nothing has come yet to make its one row.
    owes_row: bool,

    open: BTreeMap<i64, Window>,
    open_groups: usize,
    open_loose_bytes: usize,
    /// Windows that have ended or been evicted, and are leaving a batch at a time.
    leaving: VecDeque<Window>,
    leaving_groups: usize,
    /// An emptied table, kept so that the next window need not grow one.
    spare: Option<GroupTable>,
    most_spare_bytes: usize,
    spare_until: i64,
    bytes: usize,
    reduction: Reduction,
    most_groups_per_row: f64,
    rows_aside: usize,
}

impl Aggregation {
    pub fn new(
        window_type: Type,
        grouping: &Grouping,
        closes: Temporal,
        gives_partials: bool,
        context: &ExecContext,
    ) -> Aggregation {
        Aggregation {
            prober: Prober::new(&grouping.keys),
            aggregates: Aggregates::new(&grouping.aggregates, context.seed),
            window_type,
            key_count: grouping.keys.len(),
            closes,
            batch_rows: context.batch_rows,
            gives_partials,
            limit: usize::MAX,
            most_loose_bytes: usize::MAX,
            most_windows: usize::MAX,
            owes_row: grouping.is_scalar && !gives_partials,
            heft: None,
            bears_pruning: false,
            open: BTreeMap::new(),
            open_groups: 0,
            open_loose_bytes: 0,
            leaving: VecDeque::new(),
            leaving_groups: 0,
            spare: None,
            most_spare_bytes: context.stage_bytes,
            spare_until: END,
            bytes: 0,
            reduction: Reduction::default(),
            rows_aside: 0,
            most_groups_per_row: MAX_GROUPS_PER_ROW,
        }
    }

    /// Only the first shard gives the row for an input that has none.
    pub fn in_shard(self, shard: usize) -> Aggregation {
        Aggregation { owes_row: self.owes_row && shard == 0, ..self }
    }

    /// It gives a stage's own results, and says in their margins what pruning may have cost them.
    pub fn of_stage(self, stage: &Stage) -> Aggregation {
        Aggregation {
            heft: stage.heft[0],
            bears_pruning: !self.gives_partials && self.aggregates.bear_gaps(stage.heft[0].is_some()),
            ..self
        }
    }

    /// It works ahead of the rings within a bound, and gives partials.
    pub fn combiner(window_type: Type, grouping: &Grouping, context: &ExecContext) -> Aggregation {
        let own = Aggregation::new(window_type, grouping, grouping.pane.clone(), true, context);
        let group_bytes = (own.prober.layout.words[WIDE] + own.aggregates.partial_types.len())
            * size_of::<u64>()
            * BYTES_PER_USED_BYTE;
        let most_loose_bytes = (context.table_bytes / 4).min(COMBINER_LOOSE_BYTES);
        Aggregation {
            limit: context.table_groups.min(context.table_bytes / group_bytes),
            most_loose_bytes,
            most_windows: (context.table_bytes / WINDOW_BYTES).clamp(8, COMBINER_WINDOWS),
            ..own
        }
    }

    pub fn shared(self) -> Aggregation {
        Aggregation { most_groups_per_row: MAX_SHARED_GROUPS_PER_ROW, ..self }
    }

    fn update(&mut self, value: i64, rows: &[u32], input: &OperatorInput) {
        let window = self.open.entry(value).or_insert_with(|| {
            let table = self.spare.take().unwrap_or_else(|| {
                let table = self.prober.table(self.aggregates.partial_types.len());
                self.bytes += table.bytes();
                table
            });
            Window {
                value,
                end: self.closes.end_of(value),
                groups: 0,
                rows: 0,
                table,
                overflow: StateArena::default(),
                slack: None,
            }
        });
        let (bytes, loose_bytes) = (window.bytes(), window.loose_bytes());
        let (keys, rest) = input.columns[1..].split_at(self.key_count);
        let (aggregates, overflow) = (&self.aggregates, &mut window.overflow);
        if input.is_partial {
            self.prober
                .insert(&mut window.table, keys, rows, 1, |mut hits| aggregates.merge(&mut hits, rest, overflow));
        } else {
            self.prober.insert(&mut window.table, keys, rows, input.weight, |mut hits| {
                aggregates.update(&mut hits, rest, input.weight, overflow)
            });
        }
        self.open_groups += window.table.len() - window.groups;
        self.reduction.rows += rows.len() as u64;
        self.reduction.groups += (window.table.len() - window.groups) as u64;
        (window.groups, window.rows) = (window.table.len(), window.rows + rows.len());
        self.open_loose_bytes = self.open_loose_bytes - loose_bytes + window.loose_bytes();
        self.bytes = self.bytes - bytes + window.bytes();
        self.owes_row = false;
    }

    fn retire_oldest(&mut self) {
        if let Some((_, window)) = self.open.pop_first() {
            self.open_groups -= window.groups;
            self.open_loose_bytes -= window.loose_bytes();
            if window.rows >= MIN_ROWS_TO_JUDGE && window.groups as f64 > self.most_groups_per_row * window.rows as f64
            {
                self.rows_aside = ROWS_ASIDE_PER_ROW * window.rows;
            }
            self.leaving_groups += window.groups;
            self.leaving.push_back(window);
        }
    }

    /// A table that a burst made large gives its memory back.
    fn is_worth_keeping(&self, Window { table, groups, slack, .. }: &Window) -> bool {
        slack.is_none()
            && table.capacity() <= 16 * self.batch_rows.max(*groups)
            && table.bytes() <= self.most_spare_bytes
    }

    /// The next window has often begun already, in a table that would otherwise grow as large again.
    fn reuse(&mut self, emptied: GroupTable) {
        let is_small = |next: &&mut Window| next.slack.is_none() && 2 * next.table.capacity() <= emptied.capacity();
        if let Some(next) = self.open.values_mut().next().filter(is_small) {
            self.bytes -= next.table.bytes();
            next.table.take_room_of(emptied);
            self.bytes += next.table.bytes();
        } else {
            self.bytes += emptied.bytes();
            self.spare = Some(emptied);
        }
    }

    /// Empties `out` for a window's rows, and gives its columns for the keys and for the rest.
    fn begin<'a>(&self, end: i64, out: &'a mut Batch) -> (&'a mut [Column], &'a mut [Column]) {
        let mut types: Vec<Type> = std::iter::once(self.window_type).chain(self.prober.layout.types()).collect();
        if self.gives_partials {
            types.extend(&self.aggregates.partial_types);
        } else {
            types.extend(self.aggregates.result_types());
        }
        out.reset(types.into_iter());
        (out.times, out.is_partial) = (Interval::closing(end), self.gives_partials);
        out.columns[1..].split_at_mut(self.key_count)
    }

    fn drain(&mut self, window: &mut Window, out: &mut Batch) {
        let (keys, rest) = self.begin(window.end, out);
        out.len = self.prober.drain(&mut window.table, self.batch_rows, keys, |words, states| {
            if self.gives_partials {
                self.aggregates.write_partials(words, states, &window.overflow, rest);
            } else {
                self.aggregates.finish(words, states, &window.overflow, &mut *rest);
                if let Some(slack) = window.slack {
                    let paid = self.aggregates.partial_types.len();
                    self.aggregates
                        .widen_margins(rest, &Vec::from_iter(states.iter().map(|state| slack - words[state + paid])));
                }
            }
        });
        out.columns[0].repeat(self.window_type, ScalarRef::Word(window.value), out.len);
    }

    fn emit_row_of_nothing(&mut self, out: &mut Batch) {
        AggregateState::new(&self.aggregates).finish(&self.aggregates, self.begin(END, out).1);
        out.columns[0].push(ScalarRef::Word(0));
        out.len = 1;
    }
}

impl Operator for Aggregation {
    fn accept(&mut self, input: OperatorInput) {
        input.by_window(|value, rows| self.update(value, rows, &input));
        while self.open_groups > self.limit
            || self.open_loose_bytes > self.most_loose_bytes
            || self.open.len() > self.most_windows
        {
            self.retire_oldest();
        }
    }

    fn emit(&mut self, EmitContext { watermark, .. }: EmitContext, out: &mut Batch) -> bool {
        while self.leaving.is_empty() && self.open.first_key_value().is_some_and(|(_, window)| window.end <= watermark)
        {
            self.retire_oldest();
            // Pruning may have left it nothing.
            self.bytes -= self.leaving.pop_front_if(|window| window.groups == 0).map_or(0, |empty| empty.bytes());
        }
        let Some(mut window) = self.leaving.pop_front() else {
            // After a whole window of silence, the last one's size says nothing of the next's.
            if self.open.is_empty() && watermark >= self.spare_until {
                self.bytes -= self.spare.take().map_or(0, |spare| spare.bytes());
            }
            let is_due = watermark == END && std::mem::take(&mut self.owes_row);
            if is_due {
                self.emit_row_of_nothing(out);
            }
            return is_due;
        };
        self.bytes -= window.bytes();
        self.drain(&mut window, out);
        self.leaving_groups -= out.len;
        if window.table.len() > 0 {
            self.bytes += window.bytes();
            self.leaving.push_front(window);
        } else if self.spare.is_none() && self.is_worth_keeping(&window) {
            self.spare_until = self.closes.end_at(window.end);
            self.reuse(window.table);
        }
        true
    }

    fn save(&mut self) -> Vec<(usize, Batch)> {
        (self.gives_partials, self.owes_row) = (true, false);
        emit_all(self)
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn peak_bytes(&self, coming: usize) -> usize {
        // Nearly all rows are for the newest windows.
        self.bytes + self.open.values().rev().take(2).map(|window| window.growth_bytes(coming)).max().unwrap_or(0)
    }

    fn give_up(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>) {
        self.summarise(most, coming, shortfalls);
    }

    fn steps_aside(&mut self, rows: usize) -> bool {
        let is_aside = self.rows_aside > 0;
        self.rows_aside = self.rows_aside.saturating_sub(rows);
        self.reduction.rows += if is_aside { rows as u64 } else { 0 };
        is_aside
    }

    fn reduction(&self) -> Reduction {
        self.reduction
    }

    fn is_overdue(&self) -> bool {
        let leaving_loose_bytes = || self.leaving.iter().map(|window| window.loose_bytes()).sum::<usize>();
        self.leaving_groups > self.limit.saturating_mul(2)
            || self.leaving.len() > self.most_windows
            || leaving_loose_bytes() / 2 > self.most_loose_bytes
    }
}
