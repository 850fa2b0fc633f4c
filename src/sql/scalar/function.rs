//! The types that describe a scalar function and a call of it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::types::calendar::Calendar;
use crate::types::{Column, Type, Value};

/// Computes a function for every row. A kernel receives a column for each argument, and an empty output column that
/// already has the return type.
pub type Kernel = fn(&[&Column], &mut Column);

/// A [`Kernel`] that can capture state, such as a compiled regular expression or the index of a table.
type DynKernel = dyn Fn(&[&Column], &mut Column) + Send + Sync;

/// One overload of a scalar function.
pub struct ScalarFunction {
    /// The main name, followed by the aliases.
    pub names: &'static [&'static str],
    pub parameter_types: &'static [Type],
    pub return_type: Type,
    /// The syntax of a call, such as `round(x [, digits])`. Empty except in the first overload of a function.
    pub usage: &'static str,
    /// The description in `wireql fields`. Empty except in the first overload of a function.
    pub doc: &'static str,
    kernel: Kernel,
}

/// Defines one overload of a function, without documentation.
pub const fn overload(
    names: &'static [&'static str],
    parameter_types: &'static [Type],
    return_type: Type,
    kernel: Kernel,
) -> ScalarFunction {
    ScalarFunction { names, parameter_types, return_type, usage: "", doc: "", kernel }
}

impl ScalarFunction {
    /// Adds the documentation, which describes all the overloads of the function.
    pub const fn with_doc(self, usage: &'static str, doc: &'static str) -> ScalarFunction {
        ScalarFunction { usage, doc, ..self }
    }

    /// A call of this overload. The call has the main name, even if the query used an alias.
    pub fn to_call(&self) -> ScalarCall {
        ScalarCall::new(self.names[0], self.kernel)
    }
}

/// A named kernel, which is the operator of a call expression in a plan.
///
/// Calls are compared and hashed by name alone, so two expressions with the same name and operands are treated as the
/// same computation. Any state that the kernel captures must therefore be determined by the name or the operands.
#[derive(Clone)]
pub struct ScalarCall {
    /// The name appears in `wireql explain` and in stage fingerprints, so a released name must not change.
    pub name: Arc<str>,
    kernel: Arc<DynKernel>,
    /// For a search of a small table, the sorted ranges of the keys for which the result is not NULL.
    pub matching_keys: Option<Arc<[(Value, Value)]>>,
    /// For a table's column that could not be read, the message with which a plan that needs the column is refused.
    pub error: Option<Arc<str>>,
    /// If set, the call rounds its operand down to the start of a period of this calendar, and so can define windows.
    pub calendar: Option<Calendar>,
}

impl ScalarCall {
    pub fn new(name: &str, kernel: impl Fn(&[&Column], &mut Column) + Send + Sync + 'static) -> ScalarCall {
        ScalarCall { name: name.into(), kernel: Arc::new(kernel), matching_keys: None, error: None, calendar: None }
    }

    pub fn with_matching_keys(self, matching_keys: Option<Arc<[(Value, Value)]>>) -> ScalarCall {
        ScalarCall { matching_keys, ..self }
    }

    pub fn with_error(self, error: Option<String>) -> ScalarCall {
        ScalarCall { error: error.map(Arc::from), ..self }
    }

    /// Replaces the contents of `out` with the result for each row. There must be at least one argument, because the
    /// kernel takes the number of rows from it.
    pub fn evaluate(&self, args: &[&Column], return_type: Type, out: &mut Column) {
        out.reset(return_type);
        (self.kernel)(args, out);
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

impl fmt::Debug for ScalarCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}
