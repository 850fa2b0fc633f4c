//! The scalar functions that accept several types, or that need a constant argument or a GeoIP database.

use std::sync::Arc;

use super::call::{CallBinder, Function};
use crate::sql::binder::typing::{self, BindResult};
use crate::sql::lookup::GeoIpField;
use crate::sql::parser::Diagnostic;
use crate::sql::physical::{Expr, Op};
use crate::sql::scalar::{self, SCALAR_GROUPS, ScalarFunction, conditional, pattern};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{MILLISECOND, SECOND};
use crate::types::{Type, Value};

pub const ANY_TYPE: &[Function] = &[
    Function {
        names: &["coalesce", "ifnull"],
        usage: "coalesce(x, ...)",
        doc: "First argument that is not NULL",
        bind: |call| typing::call_unified(conditional::coalesce(), &call.variadic_arguments()?),
    },
    Function { names: &["nullif"], usage: "nullif(x, y)", doc: "NULL if x equals y, otherwise x", bind: bind_nullif },
    Function {
        names: &["if"],
        usage: "if(condition, x, y)",
        doc: "x if the condition is true, otherwise y",
        bind: bind_if,
    },
    Function {
        names: &["least"],
        usage: "least(x, ...)",
        doc: "Smallest argument, ignoring NULLs",
        bind: |call| typing::call_unified(conditional::least(), &call.variadic_arguments()?),
    },
    Function {
        names: &["greatest"],
        usage: "greatest(x, ...)",
        doc: "Largest argument, ignoring NULLs",
        bind: |call| typing::call_unified(conditional::greatest(), &call.variadic_arguments()?),
    },
    Function {
        names: &["receives_flows"],
        usage: "receives_flows()",
        doc: "True if the run has --flows and is not part of a cluster. The result is a constant, so a PARAM can depend on it",
        bind: |call| {
            let [] = call.arguments()?;
            Ok(Expr::constant(Value::boolean(call.binder.scope.globals.receives_flows)))
        },
    },
];

pub const STRINGS: &[Function] = &[
    Function {
        names: &["concat"],
        usage: "concat(x, ...)",
        doc: "The arguments converted to strings and joined together, ignoring NULLs",
        bind: bind_concat,
    },
    Function {
        names: &["regexp_matches", "regexp_like", "str_regex_match"],
        usage: "regexp_matches(s, pattern [, options])",
        doc: "True if the regular expression matches any part of s",
        bind: bind_regexp_matches,
    },
    Function {
        names: &["regexp_extract", "str_extract_regex"],
        usage: "regexp_extract(s, pattern [, group [, options]])",
        doc: "First match in s, or the numbered capture group of that match. Returns '' if there is no match",
        bind: bind_regexp_extract,
    },
    Function {
        names: &["regexp_replace"],
        usage: "regexp_replace(s, pattern, new [, options])",
        doc: r"s with the first match replaced by new, or every match with option 'g'. In new, \1 is group 1",
        bind: bind_regexp_replace,
    },
];

pub const TIMES: &[Function] = &[
    Function {
        names: &["epoch"],
        usage: "epoch(t)",
        doc: "Unix time of a timestamp, or length of a duration, in whole seconds",
        bind: |call| bind_epoch(call, SECOND),
    },
    Function {
        names: &["epoch_ms"],
        usage: "epoch_ms(t)",
        doc: "Unix time of a timestamp, or length of a duration, in whole milliseconds",
        bind: |call| bind_epoch(call, MILLISECOND),
    },
    Function {
        names: &["epoch_ns"],
        usage: "epoch_ns(t)",
        doc: "Unix time of a timestamp, or length of a duration, in nanoseconds",
        bind: |call| bind_epoch(call, 1),
    },
    Function {
        names: &["to_timestamp"],
        usage: "to_timestamp(seconds)",
        doc: "Timestamp for a Unix time in seconds",
        bind: bind_to_timestamp,
    },
    Function {
        names: &["time_bucket"],
        usage: "time_bucket(size, t)",
        doc: "t rounded down to a multiple of size, the same as tumble(t, size)",
        bind: bind_time_bucket,
    },
    Function {
        names: &["date_part"],
        usage: "date_part(part, t), extract(part FROM t)",
        doc: "The named part of t. For example, date_part('year', t) is year(t), and 'epoch' selects epoch(t)",
        bind: bind_date_part,
    },
];

pub const ADDRESSES: &[Function] = &[
    Function {
        names: &["asn"],
        usage: "asn(a)",
        doc: "Number of the autonomous system that the address belongs to. Needs --geoip",
        bind: |call| bind_geoip(call, GeoIpField::Asn, Type::Integer),
    },
    Function {
        names: &["try_asn"],
        usage: "try_asn(a)",
        doc: "asn(a), or NULL if --geoip has no database of autonomous systems",
        bind: |call| {
            if call.binder.scope.globals.geoip.has_field(GeoIpField::Asn) {
                return bind_geoip(call, GeoIpField::Asn, Type::Integer);
            }
            let [address] = call.arguments()?;
            call.expect_type(address, Type::Address).map(|_| Expr::null(Type::Integer))
        },
    },
    Function {
        names: &["as_name"],
        usage: "as_name(a)",
        doc: "Name of the autonomous system that the address belongs to. Needs --geoip",
        bind: |call| bind_geoip(call, GeoIpField::AsName, Type::String),
    },
    Function {
        names: &["country"],
        usage: "country(a)",
        doc: "Two-letter code of the address's country. Needs --geoip",
        bind: |call| bind_geoip(call, GeoIpField::Country, Type::String),
    },
];

fn bind_nullif(call: &mut CallBinder) -> BindResult {
    let [value, other] = call.arguments()?;
    let is_equal = typing::compare(Comparison::Equal, value.clone(), other, call.span)?;
    Ok(typing::case(vec![is_equal], vec![Expr::null(value.ty()), value]))
}

fn bind_if(call: &mut CallBinder) -> BindResult {
    let arguments = call.argument_list(3..=3)?;
    let condition = typing::condition(arguments[0].expr.clone(), arguments[0].span)?;
    Ok(typing::case(vec![condition], typing::unify(&arguments[1..], "if")?))
}

fn bind_concat(call: &mut CallBinder) -> BindResult {
    let parts = call.variadic_arguments()?.into_iter().map(|argument| argument.expr).collect();
    typing::concat_function(parts, call.span)
}

/// The form of a `regexp_` function's argument list, which always starts with a string and a pattern.
struct RegexSignature {
    required_count: usize,
    /// The index of the last optional argument, which holds the option letters.
    options_index: usize,
}

/// The arguments of a `regexp_` function, with the pattern compiled.
struct RegexArguments {
    /// All the arguments. The constants remain operands, because calls are compared by their name and operands.
    operands: Vec<Expr>,
    regex: Arc<pattern::Regex>,
    options: String,
}

impl RegexArguments {
    fn bind(call: &mut CallBinder, signature: RegexSignature) -> Result<RegexArguments, Diagnostic> {
        let RegexSignature { required_count, options_index } = signature;
        let arguments = call.argument_list(required_count..=options_index + 1)?;
        let pattern_span = arguments[1].span;
        let mut operands: Vec<Expr> = arguments.into_iter().map(|argument| argument.expr).collect();
        operands[0] = call.expect_type(operands[0].clone(), Type::String)?;
        let options = match operands.get(options_index) {
            Some(options) => call.expect_string(options)?,
            None => String::new(),
        };
        let regex = call.binder.scope.globals.memory.compile_regex(
            &call.expect_string(&operands[1])?,
            &options,
            pattern_span,
        )?;
        Ok(RegexArguments { operands, regex, options })
    }
}

fn bind_regexp_matches(call: &mut CallBinder) -> BindResult {
    let signature = RegexSignature { required_count: 2, options_index: 2 };
    let RegexArguments { operands, regex, .. } = RegexArguments::bind(call, signature)?;
    Ok(Expr::call(pattern::matches("regexp_matches", regex), operands, Type::Boolean))
}

fn bind_regexp_extract(call: &mut CallBinder) -> BindResult {
    let signature = RegexSignature { required_count: 2, options_index: 3 };
    let RegexArguments { operands, regex, .. } = RegexArguments::bind(call, signature)?;
    // Group 0 is the whole match.
    let group = match operands.get(2) {
        Some(group) => call.expect_integer(group, 0..=regex.captures_len() as i64 - 1)? as usize,
        None => 0,
    };
    Ok(Expr::call(pattern::extract(regex, group), operands, Type::String))
}

fn bind_regexp_replace(call: &mut CallBinder) -> BindResult {
    let signature = RegexSignature { required_count: 3, options_index: 3 };
    let RegexArguments { operands, regex, options } = RegexArguments::bind(call, signature)?;
    let replacement = call.expect_string(&operands[2])?;
    let replaces_all = options.contains('g');
    Ok(Expr::call(pattern::replace(regex, &replacement, replaces_all), operands, Type::String))
}

fn bind_epoch(call: &mut CallBinder, unit_ns: i64) -> BindResult {
    let [time] = call.arguments()?;
    to_whole_units(call, time, unit_ns)
}

/// Converts a timestamp or a duration to an integer in units of `unit_ns`, rounding down.
fn to_whole_units(call: &CallBinder, time: Expr, unit_ns: i64) -> BindResult {
    let time = if time.ty() == Type::Duration { time } else { call.expect_type(time, Type::Timestamp)? };
    Ok(Expr::apply(Op::Arithmetic(Arithmetic::FloorDivide), vec![time, Expr::integer(unit_ns)], Type::Integer))
}

fn bind_to_timestamp(call: &mut CallBinder) -> BindResult {
    let [seconds] = call.arguments()?;
    let ns = typing::arithmetic(Arithmetic::Multiply, call.expect_number(seconds)?, Expr::integer(SECOND), call.span)?;
    let ns = typing::cast(ns, Type::Integer, call.span)?;
    // Multiplying by 1 changes only the type. Because the result is plain arithmetic, a temporal column stays temporal.
    Ok(Expr::apply(Op::Arithmetic(Arithmetic::Multiply), vec![ns, Expr::integer(1)], Type::Timestamp))
}

fn bind_time_bucket(call: &mut CallBinder) -> BindResult {
    let [size, time] = call.arguments()?;
    let time = call.expect_type(time, Type::Timestamp)?;
    Ok(time.floor_to_ns(call.expect_duration_ns(&size)?))
}

/// Binds `date_part(part, t)` as a call of the scalar function that has the part's name, such as `year(t)`.
fn bind_date_part(call: &mut CallBinder) -> BindResult {
    let [part, time] = call.arguments()?;
    let part = call.expect_string(&part)?.to_ascii_lowercase();
    if part == "epoch" {
        return to_whole_units(call, time, SECOND);
    }
    let overloads: Vec<&ScalarFunction> = SCALAR_GROUPS
        .iter()
        .flat_map(|group| group.functions)
        .filter(|scalar| scalar.parameter_types == [Type::Timestamp] && scalar.names.contains(&part.as_str()))
        .collect();
    if overloads.is_empty() {
        return Err(call
            .usage_error()
            .with_help("the parts are epoch, year, month, day, hour, minute, second, dow and doy"));
    }
    typing::call_overloaded(&overloads, vec![time], call.span)
}

fn bind_geoip(call: &mut CallBinder, field: GeoIpField, result_type: Type) -> BindResult {
    let [address] = call.arguments()?;
    let databases = &call.binder.scope.globals.geoip;
    if !databases.has_field(field) {
        let (contents, example) = if field == GeoIpField::Country {
            ("countries", "GeoLite2-Country.mmdb")
        } else {
            ("autonomous systems", "GeoLite2-ASN.mmdb")
        };
        return Err(Diagnostic::new(call.span, format!("{} needs a database of {contents}", call.name()))
            .with_help(format!("pass a database in MaxMind's format, as in `--geoip {example}`")));
    }
    let address = call.expect_type(address, Type::Address)?;
    Ok(Expr::call(scalar::geoip_lookup(call.name(), field, databases.clone()), vec![address], result_type))
}
