//! Types, values, addresses, columns and batches: the vocabulary of every other layer.

pub mod address;
pub mod arithmetic;
mod batch;
pub mod choice;
mod column;
pub mod hash;
mod quality;
pub mod text;
pub mod time;
mod value;
pub mod vector;

pub use batch::{Batch, keep_if};
pub use column::{Column, mend_negative};
pub use quality::{Grade, Loss, Losses, Quality};
pub use value::{Cell, Type, Value, float_to_word, parse_truth, word_to_float};
