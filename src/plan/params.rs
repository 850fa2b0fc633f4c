//! The values of the PARAMs, after `--param`.

use super::binder::{Binder, Clause};
use crate::data::{Type, Value};
use crate::gsql::ast::{self, Name};
use crate::gsql::{Diagnostic, parse_expression};

#[derive(Default)]
pub struct Params {
    declared: Vec<(Name, Value)>,
}

impl Params {
    pub fn declare(
        &mut self,
        name: &Name,
        default: &ast::Expr,
        overrides: &[(String, String)],
    ) -> Result<(), Diagnostic> {
        if self.declared.iter().any(|(known, _)| name.is(&known.text) && known.span.source == name.span.source) {
            return Err(Diagnostic::at(name.span, format!("PARAM `{}` is declared twice", name.text)));
        }
        let mut value = self.constant(default)?;
        if let Some((_, text)) = overrides.iter().rev().find(|(given, _)| name.is(given)) {
            value = read_like(&value, text).ok_or_else(|| {
                let wanted = value.ty.described();
                Diagnostic::at(name.span, format!("--param {}={text}: this parameter takes {wanted}", name.text))
            })?;
        }
        self.declared.push((name.clone(), value));
        Ok(())
    }

    /// Refuses an override that no file declares, which would otherwise change nothing in silence.
    pub fn check_declared(&self, overrides: &[(String, String)]) -> Result<(), Diagnostic> {
        match overrides.iter().find(|(given, _)| !self.declared.iter().any(|(name, _)| name.is(given))) {
            Some((given, _)) => {
                Err(Diagnostic::general(format!("--param {given}: no PARAM has that name"))
                    .suggest(given, self.names()))
            }
            None => Ok(()),
        }
    }

    /// The value declared in the file that uses it, or else the one that the other files agree on.
    pub fn get(&self, name: &Name) -> Result<Value, Diagnostic> {
        let all: Vec<_> = self.declared.iter().filter(|(known, _)| name.is(&known.text)).collect();
        if let Some((_, value)) = all.iter().find(|(known, _)| known.span.source == name.span.source) {
            return Ok(value.clone());
        }
        let problem = match all.first() {
            Some((_, first)) if all.iter().all(|(_, value)| value == first) => return Ok(first.clone()),
            Some(_) => format!("other files give `${}` different values", name.text),
            None => format!("no PARAM is named `{}`", name.text),
        };
        let error = Diagnostic::at(name.span, problem).help(format!("declare it here: `PARAM {} = ...;`", name.text));
        Err(if all.is_empty() { error.suggest(&name.text, self.names()) } else { error })
    }

    pub fn constant(&self, expr: &ast::Expr) -> Result<Value, Diagnostic> {
        let bound = Binder::new(self, &[]).bind(expr, Clause::Where)?;
        bound.value().cloned().ok_or_else(|| Diagnostic::at(expr.span, "expected a literal, or arithmetic on literals"))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().map(|(name, _)| name.text.as_str())
    }
}

/// Reads text from the command line as a value that can stand where `default` does.
fn read_like(default: &Value, text: &str) -> Option<Value> {
    let value = parse_expression(text, 0).and_then(|expr| Params::default().constant(&expr)).ok();
    match (default.ty, value.filter(|value| !value.is_null())) {
        (ty, Some(value)) if value.ty == ty => Some(value),
        (Type::String, _) => Some(Value::string(text)),
        (Type::Float, Some(value)) if value.ty == Type::Integer => value.word().map(|n| Value::float(n as f64)),
        // `1e6` is a fair way to write a whole number.
        (Type::Integer, Some(value)) if value.ty == Type::Float => {
            let x = crate::data::word_to_float(value.word()?);
            (x.fract() == 0.0 && x.abs() < 2f64.powi(53)).then(|| Value::integer(x as i64))
        }
        (Type::Address | Type::Prefix, Some(value)) if matches!(value.ty, Type::Address | Type::Prefix) => Some(value),
        _ => None,
    }
}
