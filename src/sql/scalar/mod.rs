//! The functions of one row. Each is named, typed, described and computed in one place, a column at a time.

mod address;
pub mod cast;
pub mod conditional;
mod numeric;
pub mod pattern;
mod row_loops;
mod sketches;
mod text;
mod time;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use address::{IS_SUBNET, IS_WITHIN, geography};
pub use sketches::{coarsened, frequency, packed};

use crate::types::{Column, Type};

/// Fills an empty column of the result's type, given the arguments. It cannot fail: what has no answer is NULL.
type Kernel = fn(&[&Column], &mut Column);
type Closure = dyn Fn(&[&Column], &mut Column) + Send + Sync;

/// One signature of a function. Those after a function's first have no usage or doc of their own.
pub struct ScalarFunction {
    /// The first is its own, and the others are aliases.
    pub names: &'static [&'static str],
    pub takes: &'static [Type],
    pub gives: Type,
    pub usage: &'static str,
    pub doc: &'static str,
    run: Kernel,
}

const fn scalar(names: &'static [&'static str], takes: &'static [Type], gives: Type, run: Kernel) -> ScalarFunction {
    ScalarFunction { names, takes, gives, usage: "", doc: "", run }
}

impl ScalarFunction {
    const fn doc(self, usage: &'static str, doc: &'static str) -> ScalarFunction {
        ScalarFunction { usage, doc, ..self }
    }

    pub fn call(&self) -> ScalarCall {
        ScalarCall::new(self.names[0], self.run)
    }
}

/// By the heading under which the manual lists them.
pub static SCALARS: [(&str, &[ScalarFunction]); 5] = [
    ("Numbers", numeric::ALL),
    ("Strings", text::ALL),
    ("Times", time::ALL),
    ("Addresses", address::ALL),
    ("Sketches", sketches::ALL),
];

/// A kernel, with whatever it was made from. Calls with one name and the same operands are the same.
#[derive(Clone)]
pub struct ScalarCall {
    pub name: Arc<str>,
    run: Arc<Closure>,
}

impl ScalarCall {
    pub fn new(name: &str, run: impl Fn(&[&Column], &mut Column) + Send + Sync + 'static) -> ScalarCall {
        ScalarCall { name: name.into(), run: Arc::new(run) }
    }

    /// There is at least one argument, which tells the number of rows.
    pub fn run(&self, arguments: &[&Column], ty: Type, out: &mut Column) {
        out.reset(ty);
        (self.run)(arguments, out);
    }
}

impl PartialEq for ScalarCall {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for ScalarCall {}

impl Hash for ScalarCall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for ScalarCall {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
