//! What a stage or an edge computes, as bytes. Stages with one signature are built once, and its hash is their fingerprint.
//!
//! Checkpoints and the cluster's log store fingerprints, so the words and their order here are a stored format. Names that
//! the user chose and guesses that decide only speed are left out. A new field is written only where it is not its default.

use super::expr::{Expr, Kind, Op};
use super::operation::*;
use super::plan::{Edge, KeyShape, Origin, SortKey, Stage, Target};
use crate::sql::physical::column_name;
use crate::types::{ScalarRef, Type, Value, hash};

#[derive(Default)]
pub struct Signature {
    bytes: Vec<u8>,
    /// What the present expression reads, where that is an edge's origin.
    origin: Option<Origin>,
}

pub trait Signed {
    fn sign(&self, out: &mut Signature);
}

impl Signature {
    pub fn add(&mut self, parts: &[&dyn Signed]) {
        parts.iter().for_each(|part| part.sign(self));
    }

    pub fn add_edge(&mut self, edge: &Edge, stages: &[Stage]) {
        match edge.origin {
            Origin::Packets(stream) => self.add(&[&"stream", &stream.name]),
            Origin::Stage(stage) => self.add(&[&"stage", &stages[stage].fingerprint]),
        }
        let side = if let Target::Stage { side, .. } = edge.target { side } else { 0 };
        self.origin = Some(edge.origin);
        self.add(&[&side, &edge.columns, &edge.filter, &edge.window.is_never()]);
        self.origin = None;
    }

    pub fn fingerprint(&self, seed: u64) -> u64 {
        hash::finish(hash::stir_bytes(hash::start(seed), &self.bytes))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Each type with a pattern for its values, and the parts that stand for one. No pattern of a struct may end in `..`.
macro_rules! signed {
    ($($type:ty { $($pattern:pat => [$($part:expr),*]),* $(,)? })*) => {
        $(impl Signed for $type {
            fn sign(&self, out: &mut Signature) {
                match self {
                    $($pattern => out.add(&[$(&$part),*])),*
                }
            }
        })*
    };
}

signed! {
    Operation {
        Self::Aggregate(Grouping { keys, aggregates, is_scalar, pane, hop, life }) =>
            ["aggregate", keys, aggregates, is_scalar, pane, hop, life],
        Self::Join(JoinSpec { kind, keys, band, condition, left_width }) =>
            ["join", kind, keys, band, condition, left_width],
        Self::Over(WindowFunctions { keys, order, functions, width, expire_ns }) =>
            ["over", keys, order, functions, width, expire_ns],
        Self::Connections(ConnectionTracking { active_ns, idle_ns }) => ["connections", active_ns, idle_ns],
        Self::Top { order, limit, window } => ["top", order, limit, window],
    }
    KeyShape { Self { ty, bits: _ } => [ty] }
    SortKey { Self { column, descending, nulls_first } => [column, descending, nulls_first] }
    Hop { Self { size, step } => [size, step] }
    Trigger {
        Self::Window => ["window"],
        Self::Run { gap, pane_ns, rows } => ["run", gap, pane_ns, rows],
        Self::Early { condition, window } => ["early", condition, window],
        Self::Running { closing, most_empty, grid } => ["running", closing, most_empty, grid],
    }
    Aggregate {
        Self { name: _, kind, argument, result, is_running, is_natural } =>
            [kind, argument, result, is_running, is_natural],
    }
    AggregateKind {
        Self::Rows => ["rows"],
        Self::Count => ["count"],
        Self::Sum => ["sum"],
        Self::Average => ["average"],
        Self::Min => ["min"],
        Self::Max => ["max"],
        Self::Margin(Margined::Count) => ["margin of count"],
        Self::Margin(Margined::Sum) => ["margin of sum"],
        Self::Kept => ["kept"],
        Self::Bits(op) => ["bits", op.symbol()],
        Self::Pick { wants_greatest } => ["pick", wants_greatest],
        Self::Moment(Moment::Variance { is_sample }) => ["variance", is_sample],
        Self::Moment(Moment::Deviation { is_sample }) => ["deviation", is_sample],
        Self::Moment(Moment::Skewness) => ["skewness"],
        Self::Moment(Moment::Kurtosis { is_sample }) => ["kurtosis", is_sample],
        Self::Counted(CountsOutput::Distinct) => ["distinct count"],
        Self::Counted(CountsOutput::Sum) => ["distinct sum"],
        Self::Counted(CountsOutput::Average) => ["distinct average"],
        Self::Counted(CountsOutput::Entropy) => ["entropy"],
        Self::Counted(CountsOutput::Mode) => ["mode"],
        Self::Counted(CountsOutput::Percentile { fraction, interpolates, descends }) =>
            ["percentile", fraction, interpolates, descends],
        Self::Heavy(HeavyHitters::Top(count)) => ["heavy top", count],
        Self::Heavy(HeavyHitters::Share(share)) => ["heavy share", share],
        Self::Heavy(HeavyHitters::Mode) => ["heavy mode"],
        Self::CountMin => ["count-min"],
        Self::HyperLogLog => ["hyperloglog"],
        Self::Kmv => ["kmv"],
    }
    JoinKind {
        Self::Inner => ["inner"],
        Self::Left => ["left"],
        Self::Right => ["right"],
        Self::Full => ["full"],
        Self::Filter => ["filter"],
    }
    Band { Self { least, most, kept_panes: [left, right] } => [least, most, left, right] }
    WindowFunction { Self { kind, arguments } => [kind, arguments] }
    WindowFunctionKind {
        Self::RowNumber => ["row number"],
        Self::Rank => ["rank"],
        Self::DenseRank => ["dense rank"],
        Self::PercentRank => ["percent rank"],
        Self::CumulativeShare => ["cumulative share"],
        Self::Tile(count) => ["tile", count],
        Self::Shift(distance) => ["shift", distance],
        Self::Framed(aggregate, frame) => ["framed", aggregate, frame],
        Self::Edge { is_last, frame } => ["edge", is_last, frame],
        Self::Learned(Ewma { gives, alpha, rows }) => ["learned", gives, alpha, rows],
    }
    WindowFrame { Self { is_range, bounds: [from, to] } => [is_range, from, to] }
    EwmaOutput {
        Self::Average => ["average"],
        Self::Baseline => ["baseline"],
        Self::Score(least_deviation) => ["score", least_deviation],
        Self::IsWarmingUp => ["warming up"],
    }
    Op {
        Self::Arithmetic(op) => [op.symbol()],
        Self::Compare(op) => [op.symbol()],
        Self::And => ["and"],
        Self::Or => ["or"],
        Self::Not => ["not"],
        Self::IsNull => ["is null"],
        Self::ToFloat => ["to float"],
        Self::Mask => ["mask"],
        Self::In(ranges) => ["in", &ranges[..]],
        Self::Quality => ["quality"],
        Self::SampleRate => ["sample rate"],
        Self::Closing => ["closing"],
        Self::Seconds => ["seconds"],
        Self::Call(call) => ["call", &*call.name],
    }
    (Value, Value) { (low, high) => [low.cell(), high.cell()] }
    Type { ty => [ty.to_string().as_str()] }
    str { text => [ScalarRef::Long(text.as_bytes())] }
    i64 { word => [ScalarRef::Word(*word)] }
    u64 { number => [*number as i64] }
    i128 { number => [*number as i64, (*number >> 64) as i64] }
    usize { number => [*number as i64] }
    f64 { number => [number.to_bits()] }
    bool { is_true => [i64::from(*is_true)] }
}

impl Signed for Expr {
    fn sign(&self, out: &mut Signature) {
        self.ty().sign(out);
        match (self.kind(), out.origin) {
            // A field's number may change when another is added.
            (Kind::Column(index), Some(origin @ Origin::Packets(_))) => {
                out.add(&[&"field", &column_name(&[], origin, *index).as_str()])
            }
            (Kind::Column(index), _) => out.add(&[&"column", index]),
            (Kind::Constant(value), _) => out.add(&[&"constant", &value.cell()]),
            (Kind::Apply(op, operands), _) => out.add(&[op, operands]),
        }
    }
}

impl Signed for ScalarRef<'_> {
    fn sign(&self, out: &mut Signature) {
        self.write(&mut out.bytes);
    }
}

impl<T: Signed> Signed for [T] {
    fn sign(&self, out: &mut Signature) {
        self.len().sign(out);
        self.iter().for_each(|item| item.sign(out));
    }
}

impl<T: Signed> Signed for Vec<T> {
    fn sign(&self, out: &mut Signature) {
        self[..].sign(out);
    }
}

impl<T: Signed> Signed for Option<T> {
    fn sign(&self, out: &mut Signature) {
        self.as_slice().sign(out);
    }
}

impl<T: Signed + ?Sized> Signed for &T {
    fn sign(&self, out: &mut Signature) {
        (**self).sign(out);
    }
}
