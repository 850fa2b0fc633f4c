//! The data model that all other layers share: types, values, columns, batches, time and completeness.
//!
//! Rows travel through the engine in a [`Batch`], which holds one [`Column`] for each field. A column stores one `i64`,
//! called a *word*, for each row, whatever its [`Type`]. A value that does not fit in a word, such as a string, is
//! stored as bytes that the word refers to. A single value is a [`ScalarRef`] when borrowed and a [`Value`] when owned.
//!
//! A batch also carries its [`Completeness`], which records whether sampling or packet loss has affected its rows.
//!
//! | Module | Contents |
//! |---|---|
//! | `value`, `display` | Types, single values, how each type is represented, and how values are printed |
//! | `column`, `batch`, `bitmask` | Columnar storage, and sets of rows |
//! | [`address`] | IP addresses and prefixes |
//! | [`time`], [`calendar`] | Timestamps, durations, intervals and the special watermarks; months and local days |
//! | `quality`, `loss_meter` | The completeness of rows, the record of losses from which it is computed, and the size of a loss |
//! | [`arithmetic`], `range_test` | The semantics of operators and of range predicates |
//! | [`hash`], `map` | The portable hash function, and a hash map for keys that come from packets |
//! | [`simd`] | Processor features for tight loops |
//! | [`keyword`], `plural` | Parsing of keyword options, and counts in messages |

pub mod address;
pub mod arithmetic;
mod batch;
mod bitmask;
pub mod calendar;
mod column;
mod display;
pub mod hash;
pub mod keyword;
mod loss_meter;
mod map;
mod plural;
pub mod protocol_names;
mod quality;
pub mod quantity;
mod range_test;
pub mod simd;
pub mod time;
mod value;

pub use batch::{Batch, keep_if};
pub use bitmask::Bitmask;
pub use column::{Column, replace_negative_words};
pub use loss_meter::LossMeter;
pub use map::SeededHashMap;
pub use plural::plural;
pub use quality::{Completeness, Loss, Losses, Quality};
pub use range_test::RangeTest;
pub use value::{ScalarRef, Type, Value, float_to_word, parse_boolean, word_to_float};
