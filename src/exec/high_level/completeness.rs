//! Gives a stage's results their grades, and holds back those that sampling has made false.

use crate::exec::low_level::{draw_of_key, keeps};
use crate::sql::physical::{Operation, Stage};
use crate::types::{Batch, Completeness, Losses, keep_if};

pub struct CompletenessTracker {
    /// How many columns the stage's results have.
    width: usize,
    /// The places of the keys by which it is sampled.
    key: Vec<usize>,
    /// In an outer join, where the right side begins.
    right: Option<usize>,
    seed: u64,
    /// Rows of an outer join whose match may only have been left out.
    pub withheld: u64,
}

impl CompletenessTracker {
    pub fn new(stage: &Stage, key: &[usize], seed: u64) -> CompletenessTracker {
        let right = match &stage.operation {
            Operation::Join(joining) if joining.kind.keeps(0) || joining.kind.keeps(1) => Some(joining.left_width),
            _ => None,
        };
        CompletenessTracker { width: stage.columns.len(), key: key.into(), right, seed, withheld: 0 }
    }

    /// Passes on the results in batches of one grade, some of which may be empty. Each comes with whether
    /// it is worse than its window, through its rows' history.
    pub fn grade(&mut self, results: &mut Batch, losses: &Losses, mut send: impl FnMut(&Batch, bool)) {
        let end = results.times.to;
        let own = losses.grade_at(end);
        let since = results.columns.get(self.width).filter(|_| losses.len() > 0);
        if since.is_none() && own.keys_one_in == 1 && !(own.hides_rows && self.right.is_some()) {
            results.grade = own;
            return send(results, false);
        }
        let grade_of = |row| since.map_or(own, |since| losses.grade_since(since.words[row], end).worst(own));
        let mut graded: Vec<(Completeness, u32)> = (0..results.len).map(|row| (grade_of(row), row as u32)).collect();
        graded.sort_unstable();
        for same in graded.chunk_by(|a, b| a.0 == b.0) {
            let (grade, mut rows, mut part) = (same[0].0, same.iter().map(|(_, row)| *row).collect(), Batch::default());
            self.thin(results, grade, &mut rows);
            part.gather(&results.borrowed(), &rows);
            send(&Batch { grade, times: results.times, weight: grade.keys_one_in.into(), ..part }, grade != own);
        }
    }

    fn thin(&mut self, results: &Batch, grade: Completeness, rows: &mut Vec<u32>) {
        let lacks = |side: usize, row: u32| results.columns[side].is_null(row as usize);
        // A key that was sampled out at any moment of its row's time is not whole.
        if grade.keys_one_in > 1 {
            let keeps = keeps(grade.keys_one_in.into());
            keep_if(rows, |row| {
                let side = self.right.filter(|_| lacks(0, row)).unwrap_or(0);
                keeps(draw_of_key(self.seed, self.key.iter().map(|at| &results.columns[side + at]), row))
            });
        }
        if let Some(right) = self.right.filter(|_| grade.hides_rows) {
            let before = rows.len();
            keep_if(rows, |row| !lacks(0, row) && !lacks(right, row));
            self.withheld += (before - rows.len()) as u64;
        }
    }
}
