//! Finds the models of a plan, and reads them from a checkpoint without running the plan.

use super::model::ModelEvaluator;
use super::operator::Over;
use crate::exec::context::ExecContext;
use crate::exec::operator::{Operator, OperatorInput};
use crate::exec::saved_state::{Checkpoint, SavedBatch, side};
use crate::learn::{ModelId, SavedModel};
use crate::sql::physical::{Operation, Plan, Stage, WindowFunctions};

fn over_stages(plan: &Plan) -> impl Iterator<Item = (&Stage, &WindowFunctions)> {
    plan.stages
        .iter()
        .filter_map(|stage| if let Operation::Over(spec) = &stage.operation { Some((stage, spec)) } else { None })
}

/// Returns an id without a partition for each model that a plan defines.
pub fn model_calls(plan: &Plan) -> Vec<ModelId> {
    let evaluators = over_stages(plan).flat_map(|(stage, spec)| {
        (0..spec.functions.len()).filter_map(move |position| ModelEvaluator::new(stage, spec, position))
    });
    evaluators.map(|evaluator| evaluator.id(String::new())).collect()
}

/// Returns the models in the order of their ids.
pub fn models_in_checkpoint(plan: &Plan, checkpoint: &Checkpoint, context: &ExecContext) -> Vec<SavedModel> {
    let mut models = Vec::new();
    for (stage, spec) in over_stages(plan) {
        let mut operator = Over::new(stage, spec, context);
        let states = checkpoint.stages.iter().filter(|state| state.fingerprint == stage.fingerprint);
        for SavedBatch { batch, .. } in
            states.flat_map(|state| &state.batches).filter(|it| it.side == side::OVER_PARTITIONS)
        {
            operator.accept(OperatorInput {
                side: side::OVER_PARTITIONS,
                columns: &batch.column_refs(),
                rows: &batch.all_rows(),
                weight: 1,
                times: batch.times,
                window: None,
                is_partial: true,
            });
        }
        models.extend(operator.saved_models());
    }
    models.sort_by(|a, b| a.id.cmp(&b.id));
    models
}
