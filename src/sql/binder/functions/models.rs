//! The functions that learn a model over their partition, and those that read further results of such a call.

use super::call::{CallBinder, Function};
use crate::learn::{MAX_CLUSTERS, ModelKind};
use crate::sql::binder::typing::{self, BindResult};
use crate::sql::logical::{OverCall, placeholder};
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Expr, ExprNode, ModelOutput, Op, WindowFunctionKind, position_or_push};
use crate::types::Type;

const MAX_FEATURES: usize = 64;

pub const MODELS: &[Function] = &[
    Function {
        names: &["seasonal_baseline"],
        usage: "seasonal_baseline(x [, peer_high])",
        doc: "Typical value of x at this hour of the week. peer_high is the highest usual value of a key without history",
        bind: |call| {
            let ([value], [peer_high]) = call.arguments_with_optional()?;
            let peer_high = peer_high.map(|peer_high| call.expect_number(peer_high)).transpose()?;
            let value = call.expect_number(value)?;
            add_model(call, ModelKind::SeasonalBaseline, value, Vec::from_iter(peer_high), Type::Float)
        },
    },
    Function {
        names: &["hoeffding_tree"],
        usage: "hoeffding_tree(label, feature, ...)",
        doc: "Label that a decision tree predicts from the features, before it learns the row's own label",
        bind: |call| {
            let ([label], features) = bind_with_features(call)?;
            let label_type = label.ty();
            if ![Type::Boolean, Type::Integer, Type::String].contains(&label_type) {
                return Err(call.type_error("a boolean, an integer or a string as its label", &label));
            }
            add_model(call, ModelKind::HoeffdingTree, label, features, label_type)
        },
    },
    Function {
        names: &["amrules"],
        usage: "amrules(target, feature, ...)",
        doc: "Number that regression rules predict from the features, before they learn the row's own target",
        bind: |call| {
            let ([target], features) = bind_with_features(call)?;
            let target = call.expect_number(target)?;
            add_model(call, ModelKind::AmRules, target, features, Type::Float)
        },
    },
    Function {
        names: &["clustream"],
        usage: "clustream(k, horizon, feature, ...)",
        doc: "Number from 1 to k of the nearest cluster of the rows within the duration horizon",
        bind: |call| {
            let ([cluster_count, horizon], features) = bind_with_features(call)?;
            let cluster_count = call.expect_integer(&cluster_count, 1..=MAX_CLUSTERS as i64)? as usize;
            let kind = ModelKind::CluStream { cluster_count, horizon_ns: call.expect_duration_ns(&horizon)? };
            add_model(call, kind, Expr::null(Type::Float), features, Type::Integer)
        },
    },
];

pub const DETAILS: &[Function] = &[
    Function {
        names: &["expected_low"],
        usage: "expected_low(b)",
        doc: "Lowest value that the seasonal_baseline b expects",
        bind: |call| bind_detail(call, ModelOutput::Low, "seasonal_baseline"),
    },
    Function {
        names: &["expected_high"],
        usage: "expected_high(b)",
        doc: "Highest value that the seasonal_baseline b expects",
        bind: |call| bind_detail(call, ModelOutput::High, "seasonal_baseline"),
    },
    Function {
        names: &["confidence"],
        usage: "confidence(p)",
        doc: "Probability that a hoeffding_tree gives to its prediction p",
        bind: |call| bind_detail(call, ModelOutput::Confidence, "hoeffding_tree"),
    },
    Function {
        names: &["explanation"],
        usage: "explanation(p)",
        doc: "Tests that led a hoeffding_tree or amrules to the prediction p",
        bind: |call| bind_detail(call, ModelOutput::Explanation, "hoeffding_tree or amrules"),
    },
    Function {
        names: &["cluster_distance"],
        usage: "cluster_distance(c)",
        doc: "Distance of the row from the centre of the cluster c that clustream has given it",
        bind: |call| bind_detail(call, ModelOutput::Distance, "clustream"),
    },
];

/// Binds `N` arguments, and the features that follow them.
fn bind_with_features<const N: usize>(call: &mut CallBinder) -> Result<([Expr; N], Vec<Expr>), Diagnostic> {
    if call.syntax.arguments.len() > N + MAX_FEATURES {
        return Err(Diagnostic::new(call.span, format!("a model can have at most {MAX_FEATURES} features")));
    }
    let mut arguments = call.argument_list(N + 1..=N + MAX_FEATURES)?;
    let features = arguments.split_off(N);
    let is_usable = |ty: Type| ty.is_number() || ty == Type::Boolean;
    if let Some(feature) = features.iter().find(|feature| !is_usable(feature.expr.ty())) {
        let message = format!("a feature must be a number or a boolean, not {}", feature.expr.ty().with_article());
        return Err(Diagnostic::new(feature.span, message)
            .with_help("test the value, as in `service = 'dns'`, or give it a unit, as in `duration / 1ms`"));
    }
    let features = features.into_iter().map(|feature| feature.expr).collect();
    Ok((std::array::from_fn(|index| arguments[index].expr.clone()), features))
}

/// Adds the call with the arguments that [`WindowFunctionKind::Model`] describes.
fn add_model(call: &mut CallBinder, kind: ModelKind, target: Expr, features: Vec<Expr>, ty: Type) -> BindResult {
    if let Some(frame) = call.syntax.over.as_ref().and_then(|over| over.frame.as_ref()) {
        return Err(Diagnostic::new(frame.span, format!("{} does not take a frame", call.name()))
            .with_help("a model learns from all the earlier rows of its partition"));
    }
    let mut quality = Expr::apply(Op::Quality, Vec::new(), Type::String);
    if let Some(filter) = &call.syntax.filter {
        quality = typing::null_unless(call.binder.bind_condition(filter, call.clause)?, quality);
    }
    let arguments = [call.over_time()?, quality, target].into_iter().chain(features).collect();
    call.add_over_call(WindowFunctionKind::Model(kind, ModelOutput::Value), arguments, ty)
}

/// Adds a copy of the model's call with another output. The operator runs one model for all such copies.
fn bind_detail(call: &mut CallBinder, output: ModelOutput, models: &str) -> BindResult {
    let [prediction] = call.arguments()?;
    let (name, span) = (call.name(), call.span);
    let calls = &mut call.binder.collected.over_calls;
    let model_call = match prediction.node() {
        ExprNode::Column(column) => column.checked_sub(placeholder::FIRST_OVER_CALL).and_then(|index| calls.get(index)),
        _ => None,
    };
    let Some(model_call @ &OverCall { kind: WindowFunctionKind::Model(kind, _), .. }) =
        model_call.filter(|model_call| models.split(" or ").any(|model| model == model_call.name))
    else {
        return Err(Diagnostic::new(span, format!("{name} needs a call of {models} from the same SELECT"))
            .with_help(format!("name the call with AS, and select `{name}(that_name)` beside it")));
    };
    let result_type = if output == ModelOutput::Explanation { Type::String } else { Type::Float };
    let detail = OverCall { name, kind: WindowFunctionKind::Model(kind, output), result_type, ..model_call.clone() };
    Ok(Expr::column(placeholder::FIRST_OVER_CALL + position_or_push(calls, detail), result_type))
}
