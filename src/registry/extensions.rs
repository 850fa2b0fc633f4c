//! The set of registrations, and the checks that each registration must pass.

use std::io;
use std::sync::Arc;

use super::error::RegistrationError;
use crate::exec::AggregateFactory;
use crate::extension::{
    Aggregate, AggregateDefinition, Arguments, DecoderDefinition, FixedAggregate, Provider, ScalarDefinition,
    Signature, Sink, StreamDecoder, StreamSchema, Value,
};
use crate::packet::{Source, Stream};
use crate::sql::Definitions;
use crate::types::{Column, ScalarRef};

pub type OpenSink = dyn Fn(&str) -> io::Result<Box<dyn Sink>> + Send + Sync;
type Registered = Result<(), RegistrationError>;

/// The functions, aggregates, streams and sinks that a program adds to wireql.
///
/// A registration takes precedence over a built-in function or stream of the same name, except in the built-in query sets.
/// A later release can therefore add any name without changing the meaning of a program's queries.
///
/// The memory of a registration is never freed, so build one `Extensions` and clone it.
#[derive(Clone)]
pub struct Extensions {
    pub(crate) definitions: Definitions,
    sinks: Vec<(&'static str, Arc<OpenSink>)>,
    /// The provider of the next registration.
    provider: Provider,
}

impl Extensions {
    /// Returns a set in which the registrations that `registers` make are built in.
    pub(super) fn with_built_in(registers: &[fn(&mut Extensions) -> Registered]) -> Extensions {
        let mut extensions =
            Extensions { definitions: Definitions::default(), sinks: Vec::new(), provider: Provider::BuiltIn };
        for register in registers {
            register(&mut extensions).expect("the built-in registrations are valid");
        }
        Extensions { provider: Provider::User, ..extensions }
    }
    pub fn new() -> Extensions {
        Extensions::default()
    }

    /// Adds a scalar function. The result is NULL if any argument is NULL, and `function` is then not called.
    ///
    /// The result must depend only on the arguments, because the compiler shares equal calls and evaluates calls on
    /// constants only once.
    pub fn add_function(
        &mut self,
        signature: Signature,
        function: impl for<'a> Fn(Arguments<'a>) -> Value<'a> + Send + Sync + 'static,
    ) -> Registered {
        self.check_signature(&signature)?;
        let kernel = Box::new(move |signature: &Signature, columns: &[&Column], out: &mut Column| {
            for row in 0..columns[0].len() {
                match Arguments::unless_null(columns, row) {
                    Some(arguments) => signature.push_result(function(arguments), out),
                    None => out.push(ScalarRef::Null),
                }
            }
        });
        self.definitions.scalars.push(leak(ScalarDefinition { signature, provider: self.provider, kernel }));
        Ok(())
    }

    /// Adds an aggregate whose state is any Rust value.
    pub fn add_aggregate<A: Aggregate>(&mut self, signature: Signature, aggregate: A) -> Registered {
        self.insert_aggregate(AggregateDefinition {
            signature,
            provider: self.provider,
            state_version: A::STATE_VERSION,
            uses_weights: A::USES_WEIGHTS,
            state_words: None,
            factory: Box::new(AggregateFactory::on_heap(aggregate)),
        })
    }

    /// Adds an aggregate whose state is a few integers.
    pub fn add_fixed_aggregate<const WORDS: usize, A: FixedAggregate<WORDS>>(
        &mut self,
        signature: Signature,
        aggregate: A,
    ) -> Registered {
        self.insert_aggregate(AggregateDefinition {
            signature,
            provider: self.provider,
            state_version: A::STATE_VERSION,
            uses_weights: A::USES_WEIGHTS,
            state_words: Some(WORDS),
            factory: Box::new(AggregateFactory::fixed(aggregate)),
        })
    }

    /// Adds a stream whose rows `decoder` extracts from packets.
    pub fn add_stream(&mut self, schema: StreamSchema, decoder: impl StreamDecoder) -> Registered {
        let own_names = self.definitions.streams.iter().filter_map(|stream| match stream.source {
            Source::Decoder(definition) if definition.provider == self.provider => Some(stream.name),
            _ => None,
        });
        check_name(schema.name, own_names)?;
        for (index, field) in schema.fields.iter().enumerate() {
            let earlier_names = schema.fields[..index].iter().map(|earlier| earlier.name);
            check_name(field.name, earlier_names.chain(Stream::carrier_field_names()))?;
        }

        let definition = leak(DecoderDefinition { schema, provider: self.provider, decoder: Box::new(decoder) });
        self.definitions.streams.push(leak(Stream::for_decoder(definition)));
        Ok(())
    }

    /// Adds a kind of sink, which the flag `--sink NAME:TARGET` selects. `open` receives the target, which is empty if the
    /// flag has none. It is called before the run starts, and after privileges have been dropped.
    pub fn add_sink<S: Sink>(
        &mut self,
        name: &'static str,
        open: impl Fn(&str) -> io::Result<S> + Send + Sync + 'static,
    ) -> Registered {
        check_name(name, self.sink_names())?;
        self.sinks.push((name, Arc::new(move |target| Ok(Box::new(open(target)?)))));
        Ok(())
    }

    pub(crate) fn sink_names(&self) -> impl Iterator<Item = &'static str> {
        self.sinks.iter().map(|(name, _)| *name)
    }

    /// Returns the function that opens a kind of sink.
    pub(crate) fn find_sink(&self, name: &str) -> Option<&OpenSink> {
        self.sinks.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, open)| &**open)
    }

    fn insert_aggregate(&mut self, definition: AggregateDefinition) -> Registered {
        self.check_signature(&definition.signature)?;
        self.definitions.aggregates.push(leak(definition));
        Ok(())
    }

    fn check_signature(&self, signature: &Signature) -> Registered {
        if signature.parameters.is_empty() {
            return Err(RegistrationError::NoParameters(signature.name.into()));
        }
        let own = self.definitions.functions().filter(|function| function.provider() == self.provider);
        check_name(signature.name, own.map(|function| function.signature().name))
    }
}

/// Plans refer to definitions by `'static` references, which keeps the plan's types `Copy`.
fn leak<T>(definition: T) -> &'static T {
    Box::leak(Box::new(definition))
}

fn check_name<'a>(name: &str, mut taken: impl Iterator<Item = &'a str>) -> Registered {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
        return Err(RegistrationError::InvalidName(name.into()));
    }
    if taken.any(|other| other.eq_ignore_ascii_case(name)) {
        return Err(RegistrationError::DuplicateName(name.into()));
    }
    Ok(())
}
