//! The list of all the scalar functions that have fixed argument types.

use super::function::ScalarFunction;
use super::{address, numeric, sketches, text, time};

/// The functions, grouped by their heading in `wireql fields`.
// @rename SCALARS SCALAR_GROUPS
pub static SCALARS: [(&str, &[ScalarFunction]); 5] = [
    ("Numbers", numeric::FUNCTIONS),
    ("Strings", text::FUNCTIONS),
    ("Times", time::FUNCTIONS),
    ("Addresses", address::FUNCTIONS),
    ("Sketches", sketches::FUNCTIONS),
];
