//! Moves models out of one run and into another, by the names of their queries.
//!
//! A checkpoint restores a stage only into an identical plan. A model file also works between a run over the history and a
//! live run. The file has this layout:
//!
//! ```text
//! | "wireqlmd" | version 1 (u8) | CRC-32 of the rest (u32) | the postcard encoding of a list of `SavedModel` |
//! ```

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::model::Model;
use crate::threads::Unpoisoned;

const MAGIC: &[u8] = b"wireqlmd";
const FORMAT_VERSION: u8 = 1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ModelId {
    pub query: String,
    /// The call that defines the model, such as `amrules(bytes, packets)`.
    pub call: String,
    /// The name of the predictions' type. The same call can have labels of another type after a change to its input.
    pub result_type: String,
    /// The partition, such as `destIP = 192.0.2.7`. It is empty if there is no PARTITION BY.
    pub partition: String,
}

#[derive(Serialize, Deserialize)]
pub struct SavedModel {
    pub id: ModelId,
    pub feature_names: Vec<String>,
    /// The result of [`Model::encode`].
    pub state: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum ModelFileError {
    #[error("it was not written by `wireql model save`")]
    NotModelFile,
    #[error("it has the format version {0}, which needs a later release of wireql")]
    UnknownVersion(u8),
    #[error("it is truncated or damaged")]
    Damaged,
}

pub fn encode_model_file(models: &[SavedModel]) -> Vec<u8> {
    let body = postcard::to_extend(models, Vec::new()).unwrap_or_default();
    [MAGIC, &[FORMAT_VERSION], &crc32fast::hash(&body).to_le_bytes(), &body].concat()
}

pub fn decode_model_file(bytes: &[u8]) -> Result<Vec<SavedModel>, ModelFileError> {
    match bytes.strip_prefix(MAGIC).ok_or(ModelFileError::NotModelFile)?.split_first_chunk() {
        Some((&[FORMAT_VERSION, a, b, c, d], body)) if crc32fast::hash(body) == u32::from_le_bytes([a, b, c, d]) => {
            let is_valid = |models: &Vec<SavedModel>| models.iter().all(|model| Model::decode(&model.state).is_some());
            postcard::from_bytes(body).ok().filter(is_valid).ok_or(ModelFileError::Damaged)
        }
        Some((&[version, ..], _)) if version > FORMAT_VERSION => Err(ModelFileError::UnknownVersion(version)),
        _ => Err(ModelFileError::Damaged),
    }
}

/// The models that a run's partitions start from, and those that they end with.
#[derive(Default)]
pub struct ModelExchange {
    initial: Mutex<BTreeMap<ModelId, SavedModel>>,
    /// `None` if nobody wants the run's models.
    finished: Option<Mutex<Vec<SavedModel>>>,
}

impl ModelExchange {
    pub fn collecting() -> ModelExchange {
        ModelExchange { finished: Some(Mutex::default()), ..ModelExchange::default() }
    }

    pub fn set_initial(&self, models: Vec<SavedModel>) {
        *self.initial.lock().unpoisoned() = models.into_iter().map(|model| (model.id.clone(), model)).collect();
    }

    /// Removes the initial model of a partition, so that a partition that has expired does not return to it.
    pub fn take_initial(&self, id: &ModelId) -> Option<Model> {
        Model::decode(&self.initial.lock().unpoisoned().remove(id)?.state)
    }

    pub fn add_finished(&self, models: impl FnOnce() -> Vec<SavedModel>) {
        if let Some(finished) = &self.finished {
            finished.lock().unpoisoned().extend(models());
        }
    }

    /// Returns the models that the run has ended with, and the initial models of the partitions that have had no rows.
    pub fn take_all(&self) -> Vec<SavedModel> {
        let mut models = std::mem::take(&mut *self.initial.lock().unpoisoned());
        let finished = self.finished.iter().flat_map(|finished| std::mem::take(&mut *finished.lock().unpoisoned()));
        models.extend(finished.map(|model| (model.id.clone(), model)));
        models.into_values().collect()
    }
}
