//! Models that learn from a stream of rows, one row at a time and in bounded memory.
//!
//! Each [`Model`] first predicts a row and then learns from it. The models use no randomness, so the same rows in the same
//! order always give the same model. The `OVER` operator keeps one model for each partition.

mod adwin;
mod amrules;
mod clustream;
mod condition;
mod hoeffding_tree;
mod kmeans;
mod model;
mod model_file;
mod open_incidents;
mod rule_splitter;
mod seasonal_baseline;
mod statistics;
mod tree_leaf;

pub use clustream::MAX_CLUSTERS;
pub use model::{Example, Model, ModelKind, Prediction};
pub use model_file::{ModelExchange, ModelId, SavedModel, decode_model_file, encode_model_file};
pub use open_incidents::OpenIncidents;
