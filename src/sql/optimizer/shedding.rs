//! How each query gives way under load: what is sampled for it, how soon, and what that does to its rows.
//!
//! Most queries take a sample of the packets and scale it. Those that need every packet of a group take a
//! sample of the *keys*, by their hash, and a stage passes that on for as long as it groups by those keys too.

use std::collections::BTreeSet;

use crate::packet::Source;
use crate::sql::physical::{
    AggregateKind, CountsOutput, Edge, EdgeSampling, Expr, Grouping, JoinKind, Kind, Op, Operation, Output,
    SamplingClass, Shedding, Stage, Target, Trigger, position_or_push,
};
use crate::types::{RangeTest, Type};

/// How much more a class is sampled than that of the next priority, and a costly one than a cheap one.
const PRIORITY_STEP: f64 = 16.0;
const COST_STEP: f64 = 4.0;
/// Costs are in units of a plain count.
const TEXT_COST: u32 = 8;
const LARGE_STATE_COST: u32 = 4;
/// With fewer bits, a key may well have too few values to take a sample of. Text is taken to have half.
const MIN_KEY_BITS: u32 = 32;

impl Shedding {
    pub fn of(stages: &[Stage], edges: &[Edge], outputs: &[Output]) -> Shedding {
        let mut inputs = vec![Vec::new(); stages.len()];
        edges
            .iter()
            .filter_map(|edge| Some((edge.target.stage()?, edge)))
            .for_each(|(stage, edge)| inputs[stage].push(edge));
        let mut own = Shedding { keys: choose_keys(stages, edges, &inputs), ..Shedding::default() };
        let mut seeks_absence = vec![false; stages.len()];
        for (edge, origin) in edges.iter().filter_map(|edge| Some((edge, edge.origin.stage()?))) {
            seeks_absence[origin] |= edge.filter.iter().any(|condition| asks_for_none(&stages[origin], condition));
        }
        for (edge, served) in edges.iter().zip(outputs_served(stages.len(), edges)) {
            let mut passage =
                EdgeSampling { outputs: served, scales: true, bears_gaps: [true; 2], ..EdgeSampling::default() };
            let key = edge.target.stage().map_or(&[][..], |stage| &own.keys[stage]);
            if let Some(stage) = edge.target.stage() {
                let is_given = |origin: usize| inherited(stages, edge, &own.keys[origin]).as_deref() == Some(key);
                passage.keeps_keys = !key.is_empty() && edge.origin.stage().is_none_or(is_given);
                (passage.scales, passage.bears_gaps) =
                    (scales(&stages[stage].operation) && !seeks_absence[stage], bears_gaps(&stages[stage], edge));
            }
            if let Some(source) = edge.source().filter(|&source| source != Source::Monitor) {
                let priority = passage.outputs.iter().map(|&output| outputs[output].priority).max().unwrap_or_default();
                let (cost, key) = (cost(stages, edge), key.iter().map(|&at| edge.columns[at].clone()).collect());
                let class = position_or_push(
                    &mut own.classes,
                    SamplingClass { source, priority, is_costly: cost > LARGE_STATE_COST, key },
                );
                own.stakes.resize(own.classes.len(), [0.0, 1.0]);
                own.stakes[class][0] += f64::from(cost);
                passage.class = Some(class);
            }
            own.passages.push(passage);
        }
        let tier = |class: &SamplingClass| (class.priority, !class.is_costly);
        let tiers: Vec<_> = BTreeSet::from_iter(own.classes.iter().map(tier)).into_iter().collect();
        for (class, [_, patience]) in own.classes.iter().zip(&mut own.stakes) {
            let steps = tiers.windows(2).filter(|pair| pair[1] <= tier(class));
            *patience = steps.map(|pair| if pair[0].0 == pair[1].0 { COST_STEP } else { PRIORITY_STEP }).product();
        }
        own
    }
}

fn outputs_served(stages: usize, edges: &[Edge]) -> Vec<BTreeSet<usize>> {
    let (mut of_stages, mut of_edges) = (vec![BTreeSet::new(); stages], Vec::new());
    // An edge comes after every edge into its origin.
    for edge in edges.iter().rev() {
        let own = match edge.target {
            Target::Output(output) => BTreeSet::from([output]),
            Target::Stage { stage, .. } => of_stages[stage].clone(),
        };
        edge.origin.stage().into_iter().for_each(|origin| of_stages[origin].extend(&own));
        of_edges.push(own);
    }
    of_edges.reverse();
    of_edges
}

/// A stage that needs whole groups asks it of those before it, who agree if all of their readers ask the same.
fn choose_keys(stages: &[Stage], edges: &[Edge], inputs: &[Vec<&Edge>]) -> Vec<Vec<usize>> {
    let mut asked: Vec<BTreeSet<Vec<usize>>> = vec![BTreeSet::new(); stages.len()];
    for edge in edges.iter().filter(|edge| edge.target.stage().is_none()) {
        edge.origin.stage().into_iter().for_each(|origin| _ = asked[origin].insert(Vec::new()));
    }
    let mut keys = vec![Vec::new(); stages.len()];
    for (number, stage) in stages.iter().enumerate().rev() {
        let reads_packets = inputs[number].iter().any(|edge| edge.origin.stage().is_none());
        let own = (1..=stage.operation.key_count()).filter(|&at| stage.columns[at].temporal.is_none());
        let mut key: Vec<usize> = own.filter(|_| needs_whole_groups(&stage.operation, reads_packets)).collect();
        if let Some(agreed) = asked[number].first().filter(|key| asked[number].len() == 1 && !key.is_empty()) {
            key.clone_from(agreed);
        }
        let bits =
            |at: &usize| Some(stage.columns[*at].key.bits.into()).filter(|&bits| bits > 0).unwrap_or(MIN_KEY_BITS / 2);
        if key.iter().map(bits).sum::<u32>() >= MIN_KEY_BITS {
            keys[number] = key;
        }
        for (edge, origin) in inputs[number].iter().filter_map(|edge| Some((edge, edge.origin.stage()?))) {
            let places = keys[number].iter().map(|&at| key_place(&stages[origin], &edge.columns[at]));
            asked[origin].insert(places.collect::<Option<BTreeSet<_>>>().into_iter().flatten().collect());
        }
    }
    for (number, edges) in inputs.iter().enumerate() {
        let given = edges.iter().find_map(|edge| inherited(stages, edge, &keys[edge.origin.stage()?]));
        if given.is_some() || edges.iter().all(|edge| edge.origin.stage().is_some()) {
            keys[number] = given.unwrap_or_default();
        }
    }
    keys
}

/// Which of a stage's keys an expression over its results is.
fn key_place(stage: &Stage, expr: &Expr) -> Option<usize> {
    let &Kind::Column(at) = expr.kind() else { return None };
    let place = match &stage.operation {
        Operation::Join(joining) if at >= joining.left_width => at - joining.left_width,
        _ => at,
    };
    ((1..=stage.operation.key_count()).contains(&place) && stage.columns[at].absent.is_none()).then_some(place)
}

/// Where the keys by which an edge's origin is sampled are among its target's, if they all are.
fn inherited(stages: &[Stage], edge: &Edge, key: &[usize]) -> Option<Vec<usize>> {
    let (origin, target) = (&stages[edge.origin.stage()?], &stages[edge.target.stage()?]);
    let find = |&place: &usize| {
        (1..=target.operation.key_count()).find(|&at| key_place(origin, &edge.columns[at]) == Some(place))
    };
    let places: BTreeSet<usize> = key.iter().map(find).collect::<Option<_>>()?;
    (!places.is_empty()).then(|| places.into_iter().collect())
}

fn needs_whole_groups(operation: &Operation, reads_packets: bool) -> bool {
    match operation {
        Operation::Aggregate(Grouping { aggregates, life, keys, .. }) => {
            let is_of_flags = |kind, argument| match kind {
                AggregateKind::Min | AggregateKind::Max => argument == Type::Boolean,
                kind => matches!(kind, AggregateKind::Bits(_)),
            };
            matches!(life, Trigger::Run { .. } | Trigger::Running { closing: Some(_), .. })
                || (matches!(life, Trigger::Running { .. }) && !keys.is_empty())
                || aggregates.is_empty()
                || aggregates.iter().any(|aggregate| is_of_flags(aggregate.kind, aggregate.argument))
        }
        Operation::Join(joining) => reads_packets || joining.kind != JoinKind::Inner,
        Operation::Over(_) => reads_packets,
        Operation::Connections(_) => true,
        Operation::Top { .. } => false,
    }
}

/// Whether weights make estimates of all that it gives.
fn scales(operation: &Operation) -> bool {
    use AggregateKind::{Average, Count, CountMin, Counted, Heavy, Kept, Margin, Moment, Rows, Sum};
    let Operation::Aggregate(grouping) = operation else { return false };
    !needs_whole_groups(operation, true)
        && grouping.aggregates.iter().all(|aggregate| match aggregate.kind {
            Counted(reading) => matches!(reading, CountsOutput::Mode | CountsOutput::Percentile { .. }),
            kind => matches!(kind, Rows | Count | Sum | Average | Margin(_) | Kept | Moment(_) | Heavy(_) | CountMin),
        })
}

/// Whether a stage's results are still estimates when small groups are missing from its input: by sampling, which
/// makes up for them in a sum of counts, and by summarising, which leaves only the greatest count true.
fn bears_gaps(stage: &Stage, edge: &Edge) -> [bool; 2] {
    match &stage.operation {
        _ if edge.origin.stage().is_none() => [true; 2],
        Operation::Aggregate(grouping) => [true, false].map(|may_add| {
            grouping.aggregates.iter().zip(&stage.of_counts).all(|(aggregate, &is_of_counts)| match aggregate.kind {
                AggregateKind::Margin(_) | AggregateKind::Kept => true,
                kind => is_of_counts && (may_add || kind == AggregateKind::Max),
            })
        }),
        Operation::Join(joining) => [!joining.kind.keeps(0) && !joining.kind.keeps(1); 2],
        Operation::Over(_) | Operation::Connections(_) | Operation::Top { .. } => [true; 2],
    }
}

/// Whether a condition on a stage's results asks for a count to be 0, which in a sample it may be by chance.
fn asks_for_none(stage: &Stage, condition: &Expr) -> bool {
    let is_aggregate = |expr: &Expr| matches!(expr.kind(), Kind::Column(at) if *at > stage.operation.key_count());
    match (condition.as_range_test(), condition.kind()) {
        (Some((subject, RangeTest { low, high, is_within, .. })), _) => {
            is_aggregate(subject) && [0, 1].map(|count| (low..=high).contains(&count) == is_within) == [true, false]
        }
        (_, Kind::Apply(Op::IsNull, operands)) => is_aggregate(&operands[0]),
        (_, Kind::Apply(Op::And | Op::Or, terms)) => terms.iter().any(|term| asks_for_none(stage, term)),
        _ => false,
    }
}

/// A guess, and not a measurement, so that a file is shed alike on every run.
fn cost(stages: &[Stage], edge: &Edge) -> u32 {
    fn text_calls(expr: &Expr) -> u32 {
        let Kind::Apply(op, operands) = expr.kind() else { return 0 };
        let is_on_text = matches!(op, Op::Call(_)) && operands.iter().any(|operand| operand.ty() == Type::String);
        u32::from(is_on_text) + operands.iter().map(text_calls).sum::<u32>()
    }
    let large_states = match edge.target.stage().map(|stage| &stages[stage].operation) {
        Some(operation @ Operation::Aggregate(grouping)) if operation.merges() => {
            grouping.aggregates.iter().filter(|aggregate| !aggregate.is_small()).count() as u32
        }
        Some(Operation::Top { .. }) | None => 0,
        Some(_) => 1,
    };
    1 + LARGE_STATE_COST * large_states
        + TEXT_COST * edge.filter.iter().chain(&edge.columns).map(text_calls).sum::<u32>()
}
