//! Decides how much load to shed.

mod budget;
mod controller;
#[cfg(test)]
mod controller_tests;

pub use budget::{Run, SLICE_NS, Shedder, times_pressed};
pub use controller::{Effort, Fills, ShedController};
