//! The signature of a registered function, and the definitions that the compiler keeps of such functions.

use std::any::Any;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Once;

use tracing::warn;

use super::value::{DataType, Value};
use crate::types::{Column, ScalarRef};

/// The name, the parameters and the result type of a scalar function or an aggregate.
///
/// ```
/// # use wireql::{DataType, Signature};
/// Signature::new("clamp_length", DataType::Integer)
///     .parameter("length", DataType::Integer)
///     .constant("limit", 1..=65_535)
///     .description("The length, but at most the limit");
/// ```
#[derive(Debug)]
#[must_use]
pub struct Signature {
    pub(crate) name: &'static str,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) result_type: DataType,
    pub(crate) description: &'static str,
    /// The heading under which `wireql fields` lists a built-in function.
    pub(crate) heading: &'static str,
    /// Whether the arguments are converted to one type, as those of a comparison are.
    pub(crate) compares_arguments: bool,
    type_warning: Once,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub name: &'static str,
    /// `None` accepts any type.
    pub ty: Option<DataType>,
    /// If set, the argument must be a constant in this range.
    pub range: Option<RangeInclusive<i64>>,
}

impl Signature {
    pub fn new(name: &'static str, result_type: DataType) -> Signature {
        Signature {
            name,
            parameters: Vec::new(),
            result_type,
            description: "",
            heading: "Sketches",
            compares_arguments: false,
            type_warning: Once::new(),
        }
    }

    /// Appends a parameter. The compiler converts an argument where GSQL allows it, such as an integer to a float.
    pub fn parameter(mut self, name: &'static str, ty: DataType) -> Signature {
        self.parameters.push(Parameter { name, ty: Some(ty), range: None });
        self
    }

    /// Appends a parameter that accepts any type.
    pub fn any_parameter(mut self, name: &'static str) -> Signature {
        self.parameters.push(Parameter { name, ty: None, range: None });
        self
    }

    /// Appends a parameter whose argument must be an integer constant in `range`.
    pub fn constant(mut self, name: &'static str, range: RangeInclusive<i64>) -> Signature {
        self.parameters.push(Parameter { name, ty: Some(DataType::Integer), range: Some(range) });
        self
    }

    /// Sets the text that `wireql fields` and the console show.
    pub fn description(self, description: &'static str) -> Signature {
        Signature { description, ..self }
    }

    pub(crate) fn comparing_arguments(self) -> Signature {
        Signature { compares_arguments: true, ..self }
    }

    pub(crate) fn heading(self, heading: &'static str) -> Signature {
        Signature { heading, ..self }
    }

    /// Returns the form of a call, such as `bloom(x, capacity)`.
    pub(crate) fn usage(&self) -> String {
        let names = Vec::from_iter(self.parameters.iter().map(|parameter| parameter.name));
        format!("{}({})", self.name, names.join(", "))
    }

    /// Appends a result of the function to `out`. A result of the wrong type becomes NULL, with a warning.
    #[inline]
    pub(crate) fn push_result(&self, result: Value, out: &mut Column) {
        if result.fits(out.ty) {
            return result.with_scalar(|scalar| out.push(scalar));
        }
        self.type_warning.call_once(|| {
            warn!("the function {} must return {}, so its other results are NULL", self.name, out.ty.with_article());
        });
        out.push(ScalarRef::Null);
    }
}

/// Who has registered a definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Provider {
    BuiltIn,
    User,
}

impl Provider {
    /// Returns the name that identifies a definition in plans and in stage fingerprints. A user's definition can have
    /// the name of a built-in one, so it gets a prefix.
    pub fn qualify(self, name: &str) -> String {
        match self {
            Provider::BuiltIn => name.into(),
            Provider::User => format!("user.{name}"),
        }
    }
}

/// Fills a column of results from a column for each argument.
type Kernel = dyn Fn(&Signature, &[&Column], &mut Column) + Send + Sync;

/// A registered scalar function.
pub(crate) struct ScalarDefinition {
    pub signature: Signature,
    pub provider: Provider,
    pub kernel: Box<Kernel>,
}

/// A registered aggregate.
pub(crate) struct AggregateDefinition {
    pub signature: Signature,
    pub provider: Provider,
    pub state_version: u32,
    pub uses_weights: bool,
    /// The number of words of a fixed state, or `None` for a state on the heap.
    pub state_words: Option<usize>,
    /// An `exec::AggregateFactory`. The plan only carries it, and cannot name a type of `exec`.
    pub factory: Box<dyn Any + Send + Sync>,
}

impl PartialEq for AggregateDefinition {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for AggregateDefinition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.signature.name)
    }
}
