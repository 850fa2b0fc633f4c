//! The registered functions and streams that queries can use, and the rule for finding one by name.

use crate::extension::{AggregateDefinition, Provider, ScalarDefinition, Signature};
use crate::packet::{STREAMS, Source, Stream};
use crate::sql::parser::ast::Ident;

/// The registrations, with wireql's own before a user's.
#[derive(Clone, Default)]
pub struct Definitions {
    pub scalars: Vec<&'static ScalarDefinition>,
    pub aggregates: Vec<&'static AggregateDefinition>,
    pub streams: Vec<&'static Stream>,
}

#[derive(Clone, Copy)]
pub enum RegisteredFunction {
    Scalar(&'static ScalarDefinition),
    Aggregate(&'static AggregateDefinition),
}

impl RegisteredFunction {
    pub fn signature(self) -> &'static Signature {
        match self {
            RegisteredFunction::Scalar(definition) => &definition.signature,
            RegisteredFunction::Aggregate(definition) => &definition.signature,
        }
    }

    pub fn provider(self) -> Provider {
        match self {
            RegisteredFunction::Scalar(definition) => definition.provider,
            RegisteredFunction::Aggregate(definition) => definition.provider,
        }
    }
}

impl Definitions {
    pub fn functions(&self) -> impl Iterator<Item = RegisteredFunction> {
        let aggregates = self.aggregates.iter().copied().map(RegisteredFunction::Aggregate);
        aggregates.chain(self.scalars.iter().copied().map(RegisteredFunction::Scalar))
    }

    /// Returns every stream that a query can name.
    pub fn all_streams(&self) -> impl DoubleEndedIterator<Item = &'static Stream> {
        STREAMS.iter().chain(self.streams.iter().copied())
    }

    /// Finds a registered function. A user's registration takes precedence, but a built-in set does not see it.
    pub fn find_function(&self, name: &Ident, is_in_builtin_set: bool) -> Option<RegisteredFunction> {
        let is_visible = |function: &RegisteredFunction| !is_in_builtin_set || function.provider() == Provider::BuiltIn;
        let matches = self.functions().filter(is_visible).filter(|function| name.matches(function.signature().name));
        matches.max_by_key(|function| function.provider())
    }

    /// Finds any stream, by the same rule as [`Self::find_function`].
    pub fn find_stream(&self, name: &Ident, is_in_builtin_set: bool) -> Option<&'static Stream> {
        let is_users = |stream: &Stream| matches!(stream.source, Source::Decoder(it) if it.provider == Provider::User);
        self.all_streams().rfind(|stream| name.matches(stream.name) && !(is_in_builtin_set && is_users(stream)))
    }
}
