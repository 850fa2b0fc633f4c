//! Encodes what a stage or an edge computes as a string of bytes, called its signature.
//!
//! The planner builds stages that have the same signature only once. The hash of a stage's signature is its
//! [`fingerprint`](Stage::fingerprint), which matches saved state to the stages of a new plan.
//!
//! # Warning: the encoding is a stored format
//!
//! Checkpoints and the cluster log store fingerprints, so **the output of this file must stay identical, bit for bit**.
//! If a fingerprint changes, an upgrade discards the saved state of that stage, and the hosts of a cluster that run
//! different versions no longer agree on the plan.
//!
//! - Do not change a string literal, even where it differs from the name of its variant, as `"run"` and `"learned"` do.
//! - Do not reorder or remove the parts of a value.
//! - Encode a new field only when it differs from its default, so that existing stages keep their fingerprints.
//! - The names of types, streams, fields and scalar functions, the symbols of operators and the byte encoding of
//!   [`ScalarRef`] are all included in signatures, so they must not change either.
//!
//! An integration test compares the current fingerprints with the released ones in `tests/stored/fingerprints-1`.
//!
//! A signature omits the names that the user chose and the estimates that affect only speed. Renaming a query or a
//! column therefore preserves its state.

use super::columns::stream_column_name;
use super::edge::{Edge, Origin, Target};
use super::expr::{Expr, ExprNode, Op};
use super::operation::{
    Aggregate, AggregateKind, Band, Cleaning, ConnectionTracking, CountsOutput, Ewma, EwmaOutput, FirstSeen,
    GroupSample, Grouping, HeavyHitters, Hop, JoinKind, JoinSpec, KeyShape, MarginOf, ModelOutput, Moment, Operation,
    RowSample, SampledAggregate, SortKey, Trigger, WindowFrame, WindowFunction, WindowFunctionKind, WindowFunctions,
};
use super::stage::Stage;
use super::temporal::{Temporal, TemporalNode};
use crate::learn::ModelKind;
use crate::packet::Stream;
use crate::types::{ScalarRef, Type, Value, hash};

/// A signature that is being built.
#[derive(Default)]
pub struct Signature {
    bytes: Vec<u8>,
    /// While the expressions of an edge that starts at a stream are being encoded, that stream.
    stream: Option<&'static Stream>,
}

/// A value that can be appended to a [`Signature`].
pub trait SignaturePart {
    fn append_to(&self, signature: &mut Signature);
}

impl Signature {
    /// Appends the parts in order.
    pub fn add(&mut self, parts: &[&dyn SignaturePart]) {
        for part in parts {
            part.append_to(self);
        }
    }

    /// Appends what an edge computes. A stage at the edge's origin is represented by its fingerprint, so the signature
    /// covers everything upstream.
    pub fn add_edge(&mut self, edge: &Edge, stages: &[Stage]) {
        match edge.origin {
            Origin::Stream(stream) => self.add(&[&"stream", &stream.qualified_name().as_str()]),
            Origin::Stage(stage) => self.add(&[&"stage", &stages[stage].fingerprint]),
        }
        let side = match edge.target {
            Target::Stage { side, .. } => side,
            Target::Output(_) => 0,
        };
        self.stream = if let Origin::Stream(stream) = edge.origin { Some(stream) } else { None };
        self.add(&[&side, &edge.columns, &edge.filter, &edge.window.is_whole_input()]);
        self.stream = None;
    }

    /// Returns the hash of the signature. The hash is the same on every platform.
    pub fn fingerprint(&self, seed: u64) -> u64 {
        hash::finish(hash::mix_bytes(hash::initial_state(seed), &self.bytes))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Implements [`SignaturePart`] from a table of the form `Type { pattern => [parts], ... }`. A value that matches a
/// pattern is encoded as the listed parts, in order.
///
/// Do not end the pattern of a struct with `..`. Listing every field ensures that a new field fails to compile until
/// someone has decided how to encode it.
macro_rules! signature_parts {
    ($($type:ty { $($pattern:pat => [$($part:expr),*]),* $(,)? })*) => {
        $(impl SignaturePart for $type {
            fn append_to(&self, signature: &mut Signature) {
                match self {
                    $($pattern => signature.add(&[$(&$part),*])),*
                }
            }
        })*
    };
}

// The types of the plan.
signature_parts! {
    Operation {
        Self::Aggregate(Grouping { keys, aggregates, is_scalar, pane, hop, trigger, fold: None }) =>
            ["aggregate", keys, aggregates, is_scalar, pane, hop, trigger],
        Self::Aggregate(Grouping { keys, aggregates, is_scalar, pane, hop, trigger, fold: Some(fold) }) =>
            ["folding aggregate", keys, aggregates, is_scalar, pane, hop, trigger, fold.columns, fold.max_rows],
        Self::Join(JoinSpec { kind, keys, band, condition, left_width }) =>
            ["join", kind, keys, band, condition, left_width],
        Self::Over(WindowFunctions { key_count, order, functions, input_width, expire_ns }) =>
            ["over", key_count, order, functions, input_width, expire_ns],
        Self::Connections(ConnectionTracking { active_ns, idle_ns }) => ["connections", active_ns, idle_ns],
        Self::TopN { order, limit, window_column } => ["top", order, limit, window_column],
        Self::RowSample(RowSample { key_count, size, is_weighted }) => ["row sample", key_count, size, is_weighted],
        Self::GroupSample(GroupSample {
            supergroup_key_count, group_key_count, input_width, aggregates, superaggregates, admission, cleaning,
        }) => [
            "group sample", supergroup_key_count, group_key_count, input_width, aggregates, superaggregates, admission,
            cleaning
        ],
    }
    SampledAggregate { Self { aggregate, arguments } => [aggregate, arguments] }
    Cleaning { Self { trigger, keeps } => [trigger, keeps] }
    KeyShape { Self { ty, bits: _ } => [ty] }
    SortKey { Self { column, descending, nulls_first } => [column, descending, nulls_first] }
    Hop { Self { size_ns, step_ns } => [size_ns, step_ns] }
    Trigger {
        Self::WindowEnd => ["window"],
        Self::Session { gap_ns, pane_ns, max_rows } => ["run", gap_ns, pane_ns, max_rows],
        Self::Early { condition, window } => ["early", condition, window],
        Self::Running { closing_condition, max_empty_windows, grid } =>
            ["running", closing_condition, max_empty_windows, grid],
    }
    Aggregate {
        Self { name: _, kind, argument_type, result_type, is_running, is_natural } =>
            [kind, argument_type, result_type, is_running, is_natural],
    }
    AggregateKind {
        Self::CountRows => ["rows"],
        Self::Count => ["count"],
        Self::Sum => ["sum"],
        Self::Average => ["average"],
        Self::Min => ["min"],
        Self::Max => ["max"],
        Self::Margin(MarginOf::Count) => ["margin of count"],
        Self::Margin(MarginOf::Sum) => ["margin of sum"],
        Self::SampleRate => ["kept"],
        Self::Bitwise(op) => ["bits", op.symbol()],
        Self::ArgMinMax { is_max } => ["pick", is_max],
        Self::Moment(Moment::Variance { is_sample }) => ["variance", is_sample],
        Self::Moment(Moment::StandardDeviation { is_sample }) => ["deviation", is_sample],
        Self::Moment(Moment::Skewness) => ["skewness"],
        Self::Moment(Moment::Kurtosis { is_sample }) => ["kurtosis", is_sample],
        Self::ValueCounts(CountsOutput::DistinctCount) => ["distinct count"],
        Self::ValueCounts(CountsOutput::DistinctSum) => ["distinct sum"],
        Self::ValueCounts(CountsOutput::DistinctAverage) => ["distinct average"],
        Self::ValueCounts(CountsOutput::Entropy) => ["entropy"],
        Self::ValueCounts(CountsOutput::Mode) => ["mode"],
        Self::ValueCounts(CountsOutput::Percentile { fraction, interpolates, descending }) =>
            ["percentile", fraction, interpolates, descending],
        Self::FrequentValues(HeavyHitters::TopK(count)) => ["heavy top", count],
        Self::FrequentValues(HeavyHitters::MinShare(share)) => ["heavy share", share],
        Self::FrequentValues(HeavyHitters::Mode) => ["heavy mode"],
        Self::CountMin => ["count-min"],
        Self::HyperLogLog => ["hyperloglog"],
        Self::Kmv => ["kmv"],
        Self::DistinctSketch => ["hll"],
        Self::QuantileSketch => ["quantile sketch"],
        Self::Registered(definition) => [
            "registered",
            definition.provider.qualify(definition.signature.name).as_str(),
            u64::from(definition.state_version),
            definition.state_words
        ],
        Self::ValueCounts(CountsOutput::Encoded) => ["encoded counts"],
    }
    JoinKind {
        Self::Inner => ["inner"],
        Self::Left => ["left"],
        Self::Right => ["right"],
        Self::Full => ["full"],
        Self::Filter => ["filter"],
    }
    Band {
        Self { min_difference, max_difference, retained_panes: [left_panes, right_panes] } =>
            [min_difference, max_difference, left_panes, right_panes],
    }
    WindowFunction { Self { kind, arguments, argument_texts: _ } => [kind, arguments] }
    WindowFunctionKind {
        Self::RowNumber => ["row number"],
        Self::Rank => ["rank"],
        Self::DenseRank => ["dense rank"],
        Self::PercentRank => ["percent rank"],
        Self::CumeDist => ["cumulative share"],
        Self::Ntile(count) => ["tile", count],
        Self::LagOrLead(offset) => ["shift", offset],
        Self::FrameAggregate(aggregate, frame) => ["framed", aggregate, frame],
        Self::FirstOrLastValue { is_last, frame } => ["edge", is_last, frame],
        Self::Ewma(Ewma { output, alpha, warm_up_rows }) => ["learned", output, alpha, warm_up_rows],
        Self::FirstSeen(FirstSeen { memory_ns, learning_ns, capacity }) => ["first seen", memory_ns, learning_ns, capacity],
        Self::Model(kind, output) => ["model", kind, output],
    }
    ModelKind {
        Self::SeasonalBaseline => ["seasonal baseline"],
        Self::HoeffdingTree => ["hoeffding tree"],
        Self::AmRules => ["amrules"],
        Self::CluStream { cluster_count, horizon_ns } => ["clustream", cluster_count, horizon_ns],
    }
    ModelOutput {
        Self::Value => ["value"],
        Self::Low => ["low"],
        Self::High => ["high"],
        Self::Confidence => ["confidence"],
        Self::Explanation => ["explanation"],
        Self::Distance => ["distance"],
    }
    WindowFrame { Self { is_range, bounds: [start, end] } => [is_range, start, end] }
    EwmaOutput {
        Self::Average => ["average"],
        Self::Baseline => ["baseline"],
        Self::ZScore(min_deviation) => ["score", min_deviation],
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
        Self::WindowEnd => ["closing"],
        Self::ObservedSeconds => ["seconds"],
        Self::Call(call) => ["call", &*call.name],
    }
    Temporal { temporal => [temporal.node()] }
    TemporalNode {
        Self::WholeInput => ["never"],
        Self::EventTime => ["time"],
        Self::Add(inner, term) => ["add", inner, term],
        Self::Multiply(inner, factor) => ["multiply", inner, factor],
        Self::Divide(inner, divisor) => ["divide", inner, divisor],
        Self::FloorDivide(inner, divisor) => ["floor divide", inner, divisor],
        Self::Calendar(inner, calendar) => ["calendar", inner, calendar.name().as_str()],
        Self::Both(first, second) => ["both", first, second],
        Self::Either(first, second) => ["either", first, second],
        Self::Delayed { column, timing } => ["delayed", column, timing],
        Self::Held { column, pane, release } => ["held", column, pane, release],
    }
}

// The primitive types, which all reduce to a `ScalarRef`.
signature_parts! {
    (Value, Value) { (low, high) => [low.as_scalar(), high.as_scalar()] }
    Type { ty => [ty.to_string().as_str()] }
    str { text => [ScalarRef::Bytes(text.as_bytes())] }
    i64 { word => [ScalarRef::Inline(*word)] }
    u64 { number => [*number as i64] }
    i128 { number => [*number as i64, (*number >> 64) as i64] }
    usize { number => [*number as i64] }
    f64 { number => [number.to_bits()] }
    bool { is_true => [i64::from(*is_true)] }
}

impl SignaturePart for Expr {
    fn append_to(&self, signature: &mut Signature) {
        self.ty().append_to(signature);
        match self.node() {
            // A field is encoded by its name, because its index can change when a release adds another field.
            ExprNode::Column(index) if let Some(stream) = signature.stream => {
                let name = stream.field(*index).map_or(stream_column_name(*index), |field| field.name);
                signature.add(&[&"field", &name])
            }
            ExprNode::Column(index) => signature.add(&[&"column", index]),
            ExprNode::Constant(value) => signature.add(&[&"constant", &value.as_scalar()]),
            ExprNode::Apply(op, operands) => signature.add(&[op, operands]),
        }
    }
}

impl SignaturePart for ScalarRef<'_> {
    fn append_to(&self, signature: &mut Signature) {
        self.encode(&mut signature.bytes);
    }
}

/// A list is encoded as its length, followed by its items.
impl<T: SignaturePart> SignaturePart for [T] {
    fn append_to(&self, signature: &mut Signature) {
        self.len().append_to(signature);
        for item in self {
            item.append_to(signature);
        }
    }
}

impl<T: SignaturePart> SignaturePart for Vec<T> {
    fn append_to(&self, signature: &mut Signature) {
        self.as_slice().append_to(signature);
    }
}

/// An option is encoded as a list of zero items or one item.
impl<T: SignaturePart> SignaturePart for Option<T> {
    fn append_to(&self, signature: &mut Signature) {
        self.as_slice().append_to(signature);
    }
}

impl<T: SignaturePart + ?Sized> SignaturePart for &T {
    fn append_to(&self, signature: &mut Signature) {
        (**self).append_to(signature);
    }
}
