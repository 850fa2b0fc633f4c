//! The PARAM declarations of all the query files, and their values.
//!
//! Several files can declare the same name with different defaults. `$name` then refers to the declaration in its own
//! file, while `--param` overrides all the declarations.

use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::Ident;
use crate::types::Value;

/// Every PARAM declaration, in the order of the text.
#[derive(Default)]
pub struct Params {
    declared: Vec<DeclaredParam>,
}

/// A PARAM declaration. The span of `name` identifies the file that it is in.
struct DeclaredParam {
    name: Ident,
    /// The value from `--param`, or else the default. `None` if there is neither.
    value: Option<Value>,
}

impl DeclaredParam {
    /// The parameter's value, or an error that points at `reference`.
    fn require_value(&self, reference: &Ident) -> Result<Value, Diagnostic> {
        self.value.clone().ok_or_else(|| {
            Diagnostic::new(reference.span, format!("`${}` has no value", reference.text))
                .with_help(format!("set it with `--param {}=...`", reference.text))
        })
    }
}

impl Params {
    pub fn insert(&mut self, name: Ident, value: Option<Value>) {
        self.declared.push(DeclaredParam { name, value });
    }

    /// Whether any file declares `name`.
    pub fn is_declared(&self, name: &Ident) -> bool {
        self.names().any(|declared| name.matches(declared))
    }

    /// Whether the file in which `name` appears has declared it.
    pub fn is_declared_in_same_file(&self, name: &Ident) -> bool {
        self.find_in_same_file(name).is_some()
    }

    fn find_in_same_file(&self, name: &Ident) -> Option<&DeclaredParam> {
        self.declared
            .iter()
            .find(|param| name.matches(&param.name.text) && param.name.span.source_index == name.span.source_index)
    }

    /// Rejects a `--param` that no file declares, because a misspelt name would otherwise be ignored silently.
    pub fn check_overrides(&self, overrides: &[(String, String)]) -> Result<(), Diagnostic> {
        for (name, _) in overrides {
            if self.declared.iter().any(|param| param.name.matches(name)) {
                continue;
            }
            let declared: Vec<&str> = self.names().collect();
            let help = if declared.is_empty() {
                "the queries declare no parameters".into()
            } else {
                format!("the parameters are {}", declared.join(", "))
            };
            let error = Diagnostic::without_span(format!("--param {name}: no PARAM has that name"));
            return Err(error.with_help(help).with_suggestion(name, declared));
        }
        Ok(())
    }

    /// The value of `$name`. A declaration in the same file takes precedence. Without such a declaration, all the other
    /// files that declare the name must have the same value for it.
    pub fn get(&self, name: &Ident) -> Result<Value, Diagnostic> {
        if let Some(param) = self.find_in_same_file(name) {
            return param.require_value(name);
        }
        let error = |message: String| {
            Diagnostic::new(name.span, message)
                .with_help(format!("declare it in this file: `PARAM {} = ...;`", name.text))
        };
        let mut declarations = self.declared.iter().filter(|param| name.matches(&param.name.text));
        let Some(first) = declarations.next() else {
            return Err(error(format!("no PARAM is named `{}`", name.text)).with_suggestion(&name.text, self.names()));
        };
        if declarations.any(|other| other.value != first.value) {
            return Err(error(format!("`${}` is ambiguous: other files declare it with different values", name.text)));
        }
        first.require_value(name)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.declared.iter().map(|param| param.name.text.as_str())
    }
}
