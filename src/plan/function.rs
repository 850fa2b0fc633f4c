//! The functions that a query can call. Each is named, typed and described here, once.

use crate::data::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateKind {
    /// `count(*)`, the only one with no argument.
    Rows,
    Count,
    Sum,
    Average,
    Min,
    Max,
    /// The half-width of the 95% interval of the sum of its argument.
    Margin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aggregate {
    pub kind: AggregateKind,
    pub argument: Type,
}

impl Aggregate {
    /// The result's type, or `None` if the argument's does not suit.
    pub fn result(self) -> Option<Type> {
        match self.kind {
            AggregateKind::Rows | AggregateKind::Count => Some(Type::Integer),
            AggregateKind::Sum => {
                (self.argument.is_number() || self.argument == Type::Duration).then_some(self.argument)
            }
            AggregateKind::Average => self.argument.is_number().then_some(Type::Float),
            AggregateKind::Min | AggregateKind::Max => Some(self.argument),
            AggregateKind::Margin => {
                (self.argument.is_number() || self.argument == Type::Boolean).then_some(Type::Float)
            }
        }
    }

    pub fn name(self) -> &'static str {
        let kind = if self.kind == AggregateKind::Rows { AggregateKind::Count } else { self.kind };
        FUNCTIONS.iter().find(|function| function.aggregate == Some(kind)).map_or("", |function| function.name)
    }
}

pub struct Function {
    pub name: &'static str,
    pub usage: &'static str,
    pub doc: &'static str,
    /// `None` for `quality`, which reads no rows.
    pub aggregate: Option<AggregateKind>,
}

const fn aggregate(name: &'static str, kind: AggregateKind, usage: &'static str, doc: &'static str) -> Function {
    Function { name, usage, doc, aggregate: Some(kind) }
}

pub static FUNCTIONS: [Function; 7] = [
    aggregate("count", AggregateKind::Count, "count(*), count(x)", "The rows, or those in which x is not NULL"),
    aggregate("sum", AggregateKind::Sum, "sum(x)", "The exact sum of numbers or durations; NULL if it overflows"),
    aggregate("avg", AggregateKind::Average, "avg(x)", "The mean of numbers, as a float"),
    aggregate("min", AggregateKind::Min, "min(x)", "The least value, of any type"),
    aggregate("max", AggregateKind::Max, "max(x)", "The greatest value, of any type"),
    aggregate(
        "margin",
        AggregateKind::Margin,
        "margin(count(*)), margin(sum(x))",
        "Half the width of the 95% interval of a count or sum of sampled packets; 0 with no sampling",
    ),
    Function {
        name: "quality",
        usage: "quality()",
        doc: "How complete the row is: 'exact', 'estimated' or 'lower_bound'",
        aggregate: None,
    },
];
