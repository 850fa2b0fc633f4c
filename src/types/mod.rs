//! Types, values, addresses, columns and batches: the vocabulary of every other layer.

pub mod address;
pub mod arithmetic;
mod batch;
mod column;
pub mod hash;
pub mod keyword;
mod map;
mod plural;
mod quality;
mod range_test;
pub mod simd;
pub mod time;
mod value;

pub use batch::{Batch, keep_if};
pub use column::{Column, mend_negative};
pub use map::Map;
pub use plural::plural;
pub use quality::{Completeness, Loss, Losses, Quality};
pub use range_test::RangeTest;
pub use value::{ScalarRef, Type, Value, float_to_word, parse_truth, word_to_float};
