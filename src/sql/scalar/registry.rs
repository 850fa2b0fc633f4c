//! The list of all the scalar functions that have fixed argument types.

use super::function::ScalarFunction;
use super::{address, numeric, sketches, text, time};

/// Scalar functions that `wireql fields` lists under the same heading.
pub struct ScalarGroup {
    pub heading: &'static str,
    pub functions: &'static [ScalarFunction],
}

/// Every overload of every function. The overloads of one function are in the order in which the binder tries them.
pub static SCALAR_GROUPS: [ScalarGroup; 5] = [
    ScalarGroup { heading: "Numbers", functions: numeric::FUNCTIONS },
    ScalarGroup { heading: "Strings", functions: text::FUNCTIONS },
    ScalarGroup { heading: "Times", functions: time::FUNCTIONS },
    ScalarGroup { heading: "Addresses", functions: address::FUNCTIONS },
    ScalarGroup { heading: "Sketches", functions: sketches::FUNCTIONS },
];
