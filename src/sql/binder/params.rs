//! The PARAM declarations of all the query files, and their values.
//!
//! Several files can declare the same name with different defaults. `$name` then refers to the declaration in its own
//! file, while `--param` overrides all the declarations.

use crate::sql::parser::Diagnostic;
use crate::sql::parser::ast::Name;
use crate::types::Value;

#[derive(Default)]
pub struct Params {
    declared: Vec<DeclaredParam>,
}

struct DeclaredParam {
    name: Name,
    /// The value from `--param`, or else the default. `None` if there is neither.
    value: Option<Value>,
}

impl DeclaredParam {
    /// The parameter's value, or an error that points at `reference`.
    fn require_value(&self, reference: &Name) -> Result<Value, Diagnostic> {
        self.value.clone().ok_or_else(|| {
            Diagnostic::at(reference.span, format!("`${}` has no value", reference.text))
                .help(format!("set it with `--param {}=...`", reference.text))
        })
    }
}

impl Params {
    pub fn insert(&mut self, name: Name, value: Option<Value>) {
        self.declared.push(DeclaredParam { name, value });
    }

    /// Whether any file declares `name`.
    pub fn is_declared(&self, name: &Name) -> bool {
        self.names().any(|declared| name.is(declared))
    }

    /// Whether the file in which `name` appears has declared it.
    pub fn is_declared_in_same_file(&self, name: &Name) -> bool {
        self.find_in_same_file(name).is_some()
    }

    fn find_in_same_file(&self, name: &Name) -> Option<&DeclaredParam> {
        self.declared.iter().find(|param| name.is(&param.name.text) && param.name.span.source == name.span.source)
    }

    /// Rejects a `--param` that no file declares, because a misspelt name would otherwise be ignored silently.
    pub fn check_overrides(&self, overrides: &[(String, String)]) -> Result<(), Diagnostic> {
        for (name, _) in overrides {
            if self.declared.iter().any(|param| param.name.is(name)) {
                continue;
            }
            let declared: Vec<&str> = self.names().collect();
            let help = if declared.is_empty() {
                "the queries declare no parameters".into()
            } else {
                format!("the parameters are {}", declared.join(", "))
            };
            let error = Diagnostic::general(format!("--param {name}: no PARAM has that name"));
            return Err(error.help(help).suggest(name, declared));
        }
        Ok(())
    }

    /// The value of `$name`. A declaration in the same file takes precedence. Without such a declaration, all the other
    /// files that declare the name must have the same value for it.
    pub fn get(&self, name: &Name) -> Result<Value, Diagnostic> {
        if let Some(param) = self.find_in_same_file(name) {
            return param.require_value(name);
        }
        let error = |message: String| {
            Diagnostic::at(name.span, message).help(format!("declare it in this file: `PARAM {} = ...;`", name.text))
        };
        let mut declarations = self.declared.iter().filter(|param| name.is(&param.name.text));
        let Some(first) = declarations.next() else {
            return Err(error(format!("no PARAM is named `{}`", name.text)).suggest(&name.text, self.names()));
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
