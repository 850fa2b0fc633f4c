//! Keeps a window's heavy groups and gives up its light ones, by the method of Misra and Gries.
//!
//! Each pruning drops the lighter half, and charges the survivors what the heaviest of those had. A group's true
//! weight is then at most its own, plus all the charges that it was not there to pay.

use super::{Aggregation, Window};
use crate::exec::aggregate::heap_state::StateArena;
use crate::exec::memory::{Eviction, FEW_PANES, Part, aim, largest_first};
use crate::exec::operator::Operator;
use crate::types::{Batch, Column, Quality};

/// With fewer, to drop half would lose more than the bytes are worth.
const MIN_GROUPS: usize = 32;

impl Aggregation {
    pub fn summarise(&mut self, most: usize, coming: usize, shortfalls: &mut Vec<Eviction>) {
        self.bytes -= self.spare.take().map_or(0, |spare| spare.bytes());
        // Those that are leaving cannot be pruned, and will soon be gone.
        let most = most.max(self.leaving.iter().map(Window::bytes).sum::<usize>() + most / 2);
        let aim = aim(most, self.open.len());
        while self.peak_bytes(coming) > most {
            let can_give =
                |window: &&Window| window.groups >= MIN_GROUPS || window.overflow.bytes() > window.table.bytes();
            let sizes = self
                .open
                .values()
                .filter(can_give)
                .map(|window| (window.bytes() + window.growth_bytes(coming), window.value));
            let known = shortfalls.len();
            for value in largest_first(sizes) {
                if self.peak_bytes(coming) > aim {
                    shortfalls.extend(self.lighten(value));
                }
            }
            if shortfalls.len() == known {
                break;
            }
        }
        // If it is the number of windows that is too much, the oldest go whole.
        let is_over = self.peak_bytes(coming) > most;
        while is_over && self.open.len() > FEW_PANES && self.peak_bytes(coming) > aim {
            let oldest = self.open.first_key_value().map(|(value, _)| *value).and_then(|value| self.take_out(value));
            shortfalls.extend(oldest.map(|window| Eviction::lost(Part::Pane(window.value), window.groups)));
        }
    }

    fn take_out(&mut self, value: i64) -> Option<Window> {
        let window = self.open.remove(&value)?;
        self.bytes -= window.bytes();
        self.open_groups -= window.groups;
        self.open_loose_bytes -= window.loose_bytes();
        Some(window)
    }

    fn lighten(&mut self, value: i64) -> Option<Eviction> {
        let mut window = self.take_out(value)?;
        let shortfall = self.shrink(&mut window).or_else(|| self.prune(&mut window));
        self.bytes += window.bytes();
        self.open_groups += window.groups;
        self.open_loose_bytes += window.loose_bytes();
        self.open.insert(value, window);
        shortfall
    }

    /// Where large states take most of the room, it is better to make those approximate than to lose groups.
    fn shrink(&self, Window { value, table, overflow, .. }: &mut Window) -> Option<Eviction> {
        let states = table.states().take(if overflow.bytes() > table.bytes() { usize::MAX } else { 0 });
        let quality = states.map(|state| self.aggregates.shrink(state, overflow)).max()?;
        (quality != Quality::Exact).then_some(Eviction { part: Part::Pane(*value), quality, rows: 0 })
    }

    fn prune(&mut self, window: &mut Window) -> Option<Eviction> {
        // A pruned table's states end with what they have paid.
        let (aggregates, paid_word, was_pruned) =
            (&self.aggregates, self.aggregates.partial_types.len(), window.slack.is_some());
        let paid = |state: &[u64]| if was_pruned { state[paid_word] } else { 0 };
        let credit = |state: &[u64]| aggregates.heft(self.heft, state).saturating_sub(paid(state));
        let mut credits: Vec<u64> = window.table.states().map(credit).collect();
        let middle = Some(credits.len() / 2).filter(|_| credits.len() >= MIN_GROUPS)?;
        let charge = *credits.select_nth_unstable(middle).1;
        drop(credits);

        let (mut table, mut overflow, mut batch) =
            (self.prober.table(paid_word + 1), StateArena::default(), Batch::default());
        while window.table.len() > 0 {
            batch.reset(
                self.prober
                    .layout
                    .types()
                    .chain(aggregates.partial_types.iter().copied())
                    .collect::<Vec<_>>()
                    .into_iter(),
            );
            let ((keys, partials), mut rows, mut payments) =
                (batch.columns.split_at_mut(self.key_count), Vec::new(), Vec::new());
            self.prober.drain(&mut window.table, self.batch_rows, keys, |words, states| {
                aggregates.write_partials(words, states, &window.overflow, partials);
                rows.extend(
                    (0..)
                        .zip(states)
                        .filter(|(_, state)| credit(&words[**state..]) > charge)
                        .map(|(row, _): (u32, _)| row),
                );
                payments.extend(states.iter().map(|&state| paid(&words[state..]).saturating_add(charge)));
            });
            let columns: Vec<&Column> = batch.borrowed();
            let (keys, partials) = columns.split_at(self.key_count);
            self.prober.insert(&mut table, keys, &rows, 1, |mut hits| {
                aggregates.merge(&mut hits, partials, &mut overflow);
                hits.each(paid_word, |row, [paid]| *paid = payments[row]);
            });
        }
        let (rows, slack) = (window.groups - table.len(), Some(window.slack.unwrap_or(0).saturating_add(charge)));
        *window = Window { groups: table.len(), table, overflow, slack, ..*window };
        let quality = if self.bears_pruning { Quality::Estimated } else { Quality::LowerBound };
        Some(Eviction { part: Part::Pane(window.value), quality, rows })
    }
}
