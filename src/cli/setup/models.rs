//! Reads the file of `--models`, from which the models of a run start.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use tracing::warn;

use crate::cli::config::Options;
use crate::cli::failure::Failure;
use crate::exec::model_calls;
use crate::learn::{ModelExchange, ModelId, SavedModel, decode_model_file};
use crate::sql::physical::Plan;

pub fn read_model_file(path: &Path) -> Result<Vec<SavedModel>, Failure> {
    let failure = |error: &dyn std::error::Error| {
        Failure::usage(format_args!("cannot read the models in {}: {error}", path.display()))
    };
    decode_model_file(&fs::read(path).map_err(|error| failure(&error))?).map_err(|error| failure(&error))
}

/// Returns the exchange of a run that starts from a model file, or whose models are wanted afterwards.
pub fn open_exchange(options: &Options, plan: &Plan) -> Result<Option<Arc<ModelExchange>>, Failure> {
    let Some(path) = &options.models else { return Ok(options.model_exchange.clone()) };
    let (mut models, calls) = (read_model_file(path)?, model_calls(plan));
    let call_of = |model: &SavedModel| ModelId { partition: String::new(), ..model.id.clone() };
    let unused = models.extract_if(.., |model| !calls.contains(&call_of(model)));
    for ModelId { query, call, result_type, .. } in BTreeSet::from_iter(unused.map(|model| call_of(&model))) {
        warn!("--models: no query named {query} has the {result_type} call {call}, so its saved models are not used");
    }
    let exchange = options.model_exchange.clone().unwrap_or_default();
    exchange.set_initial(models);
    Ok(Some(exchange))
}
