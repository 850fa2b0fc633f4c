//! The values of the PARAMs, after `--param`.

use super::expression::{Binder, Clause};
use super::scope::Globals;
use crate::sql::logical::Graph;
use crate::sql::parser::ast::{self, Name};
use crate::sql::parser::{Diagnostic, parse_expression};
use crate::types::time::parse_timestamp;
use crate::types::{Type, Value};

#[derive(Default)]
pub struct Params {
    declared: Vec<(Name, Option<Value>)>,
}

impl Params {
    /// With no `default`, it must be given a value before it can be used.
    pub fn declare(
        &mut self,
        name: &Name,
        ty: Type,
        default: Option<Value>,
        overrides: &[(String, String)],
    ) -> Result<(), Diagnostic> {
        let is_own = |known: &Name| name.is(&known.text) && known.span.source == name.span.source;
        if self.declared.iter().any(|(known, _)| is_own(known)) && default.is_some() {
            return Err(Diagnostic::at(name.span, format!("PARAM `{}` is declared twice", name.text)));
        }
        let given = overrides.iter().rfind(|(given, _)| name.is(given)).map(|(_, text)| {
            let message = || format!("--param {}={text}: this parameter takes {}", name.text, ty.described());
            read_like(ty, text).ok_or_else(|| Diagnostic::at(name.span, message()))
        });
        self.declared.push((name.clone(), given.transpose()?.or(default)));
        Ok(())
    }

    pub fn is_declared(&self, name: &Name) -> bool {
        self.names().any(|known| name.is(known))
    }

    /// Refuses an override that no file declares, which would otherwise change nothing in silence.
    pub fn check_declared(&self, overrides: &[(String, String)]) -> Result<(), Diagnostic> {
        match overrides.iter().find(|(given, _)| !self.declared.iter().any(|(name, _)| name.is(given))) {
            Some((given, _)) => {
                let names = Vec::from_iter(self.names());
                Err(Diagnostic::general(format!("--param {given}: no PARAM has that name"))
                    .help(format!(
                        "the queries have {}",
                        if names.is_empty() { "none".into() } else { names.join(", ") }
                    ))
                    .suggest(given, self.names()))
            }
            None => Ok(()),
        }
    }

    /// The value declared in the file that uses it, or else the one that the other files agree on.
    pub fn get(&self, name: &Name) -> Result<Value, Diagnostic> {
        let given = |value: &Option<Value>| {
            let unset = || {
                Diagnostic::at(name.span, format!("`${}` has no value", name.text))
                    .help(format!("give one with `--param {}=...`", name.text))
            };
            value.clone().ok_or_else(unset)
        };
        let all: Vec<_> = self.declared.iter().filter(|(known, _)| name.is(&known.text)).collect();
        if let Some((_, value)) = all.iter().find(|(known, _)| known.span.source == name.span.source) {
            return given(value);
        }
        let problem = match all.first() {
            Some((_, first)) if all.iter().all(|(_, value)| value == first) => return given(first),
            Some(_) => format!("other files give `${}` different values", name.text),
            None => format!("no PARAM is named `{}`", name.text),
        };
        let error = Diagnostic::at(name.span, problem).help(format!("declare it here: `PARAM {} = ...;`", name.text));
        Err(if all.is_empty() { error.suggest(&name.text, self.names()) } else { error })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().map(|(name, _)| name.text.as_str())
    }
}

impl Globals {
    pub fn constant(&self, expr: &ast::Expr) -> Result<Value, Diagnostic> {
        let bound = Binder::new(self, &Graph::default(), &[]).bind(expr, Clause::Where)?;
        bound.value().cloned().ok_or_else(|| Diagnostic::at(expr.span, "expected a literal, or arithmetic on literals"))
    }
}

/// Reads text from the command line as a value that can stand where one of this type does.
fn read_like(ty: Type, text: &str) -> Option<Value> {
    let value = parse_expression(text, 0).and_then(|expr| Globals::default().constant(&expr)).ok();
    match (ty, value.filter(|value| !value.is_null())) {
        (ty, Some(value)) if value.ty == ty => Some(value),
        (Type::Timestamp, _) => parse_timestamp(text).map(|ns| Value::from_word(ty, Some(ns))),
        (Type::String, _) => Some(Value::string(text)),
        (Type::Float, Some(value)) if value.ty == Type::Integer => value.word().map(|n| Value::float(n as f64)),
        // `1e6` is a fair way to write a whole number.
        (Type::Integer, Some(value)) if value.ty == Type::Float => {
            let x = crate::types::word_to_float(value.word()?);
            (x.fract() == 0.0 && x.abs() < 2f64.powi(53)).then(|| Value::integer(x as i64))
        }
        (Type::Address | Type::Prefix, Some(value)) if matches!(value.ty, Type::Address | Type::Prefix) => Some(value),
        _ => None,
    }
}
