//! Checks that the imports in `src/` point one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The top-level modules, from the top layer down. A module may import only from the layers below its own.
/// `docs/architecture.md` describes them in the same order.
const LAYERS: &[&[&str]] = &[
    &["bench", "cli", "engine", "fuzzing"],
    &["cluster", "console", "doctor"],
    &["runtime"],
    &["metrics", "registry"],
    &["incident"],
    &["alert"],
    &["dataset"],
    &["history", "sink"],
    &["capture", "exec", "parquet_file"],
    &["sql"],
    &["storage"],
    &["bgp", "learn", "packet", "sketch"],
    &["extension", "log", "tls"],
    &["threads", "types"],
];

/// Imports that would point down, but would tie together two modules that must stay independent.
const FORBIDDEN: &[(&str, &str)] =
    &[("alert", "capture"), ("alert", "exec"), ("capture", "sql"), ("sink", "capture"), ("sink", "exec")];

/// A path from the crate's root, such as `["exec", "window", "hop"]`.
type ModulePath = Vec<String>;
/// The source text of every module, without comments and unit tests.
type Sources = BTreeMap<ModulePath, String>;

fn read_sources(directory: &Path, module: &[String], sources: &mut Sources) {
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let child = [module, &[name.to_owned()]].concat();
        if path.is_dir() {
            read_sources(&path, &child, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") && !name.ends_with("tests") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            sources.insert(if name == "mod" { module.to_vec() } else { child }, code);
        }
    }
}

fn library_sources() -> Sources {
    let mut sources = Sources::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    for root in ["lib", "main", "allocator"] {
        sources.remove([root.to_owned()].as_slice());
    }
    sources
}

/// Returns every path in the code that has several segments. `a::{b, c::d}` yields `a::b` and `a::c::d`.
fn paths_in(code: &str, tokens: &Regex) -> Vec<ModulePath> {
    let mut paths = Vec::new();
    let mut path = ModulePath::new();
    let mut group_prefixes: Vec<ModulePath> = Vec::new();
    let mut is_after_separator = false;
    for token in tokens.find_iter(code).map(|token| token.as_str()) {
        let is_name = token.starts_with(|c: char| c.is_alphabetic() || c == '_');
        if token == "::" {
            is_after_separator = true;
        } else if is_after_separator && token == "{" {
            group_prefixes.push(path.clone());
        } else if is_after_separator && is_name {
            path.push(token.into());
            is_after_separator = false;
        } else {
            if path.len() > 1 {
                paths.push(path.clone());
            }
            if token == "}" {
                group_prefixes.pop();
            }
            is_after_separator = token == "," && !group_prefixes.is_empty();
            path = match group_prefixes.last() {
                Some(prefix) if is_after_separator => prefix.clone(),
                _ if is_name => vec![token.into()],
                _ => Vec::new(),
            };
        }
    }
    paths
}

/// Returns each module's imports, as pairs of the importing module and the module that defines the imported item.
fn imports(sources: &Sources) -> BTreeSet<(ModulePath, ModulePath)> {
    let tokens = Regex::new(r"\w+|::|\S").unwrap();
    let reexport = Regex::new(r"(?m)^pub use [^;]*;").unwrap();
    let reexports_of =
        |code: &str| Vec::from_iter(reexport.find_iter(code).flat_map(|m| paths_in(m.as_str(), &tokens)));
    let reexports = sources.iter().map(|(module, code)| (module.clone(), reexports_of(code))).collect();
    let mut imports = BTreeSet::new();
    for (module, code) in sources {
        for path in paths_in(&reexport.replace_all(code, ""), &tokens) {
            let target = resolve(module, &path, &reexports);
            if target != *module {
                imports.insert((module.clone(), target));
            }
        }
    }
    imports
}

/// Follows `path` from the module `from`, through any re-exports. A path outside the crate resolves to `from`.
fn resolve(from: &ModulePath, path: &[String], reexports: &BTreeMap<ModulePath, Vec<ModulePath>>) -> ModulePath {
    let mut module = from.clone();
    for segment in path {
        let child = [module.as_slice(), std::slice::from_ref(segment)].concat();
        if segment == "crate" {
            module.clear();
        } else if segment == "super" {
            module.pop();
        } else if reexports.contains_key(&child) {
            module = child;
        } else {
            let reexport = reexports.get(&module).into_iter().flatten().find(|path| path.last() == Some(segment));
            return reexport.map_or(module.clone(), |path| resolve(&module, path, reexports));
        }
    }
    module
}

fn upward_imports(sources: &Sources) -> Vec<String> {
    let layer_of = |name: &str| {
        let layer = LAYERS.iter().position(|layer| layer.contains(&name));
        layer.unwrap_or_else(|| panic!("add the module `{name}` to LAYERS and to docs/architecture.md"))
    };
    let is_wrong =
        |from: &str, to: &str| from != to && (layer_of(to) <= layer_of(from) || FORBIDDEN.contains(&(from, to)));
    let wrong = imports(sources).into_iter().filter(|(from, to)| is_wrong(&from[0], &to[0]));
    wrong.map(|(from, to)| format!("{} imports {}", from.join("::"), to.join("::"))).collect()
}

/// Returns the imports that lie on a cycle between the entries of one directory. A subdirectory counts as one entry.
fn cyclic_imports(sources: &Sources) -> Vec<String> {
    let mut edges = BTreeSet::new();
    for (from, to) in imports(sources) {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let entry = |path: &ModulePath| {
            format!("{}/{}", path[..shared].join("/"), path.get(shared).map_or("mod", String::as_str))
        };
        edges.insert((entry(&from), entry(&to)));
    }
    // An edge cannot be on a cycle if nothing leads to its start, or nothing leaves its end.
    loop {
        let (starts, ends): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let count = edges.len();
        edges.retain(|(from, to)| ends.contains(from) && starts.contains(to));
        if edges.len() == count {
            return edges.iter().map(|(from, to)| format!("{from} imports {to}")).collect();
        }
    }
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    let wrong = upward_imports(&library_sources());
    assert!(wrong.is_empty(), "these imports break the layers:\n{}", wrong.join("\n"));
}

#[test]
fn no_directory_has_an_import_cycle() {
    let cyclic = cyclic_imports(&library_sources());
    assert!(cyclic.is_empty(), "these imports form cycles:\n{}", cyclic.join("\n"));
}

#[test]
fn the_checks_find_grouped_inline_and_reexported_imports() {
    let sources = [
        ("exec", "pub use a::{A, Other};"),
        ("exec/a", "use super::{b::B, c};"),
        ("exec/b", "fn f() { crate::exec::A::new(); }"),
        ("exec/c", "use crate::{runtime::Settings, types::Batch};"),
        ("runtime", ""),
        ("types", "use std::fmt::{self, Display};"),
    ];
    let sources = sources.map(|(module, code)| (module.split('/').map(String::from).collect(), code.into())).into();
    assert_eq!(upward_imports(&sources), ["exec::c imports runtime"]);
    assert_eq!(cyclic_imports(&sources), ["exec/a imports exec/b", "exec/b imports exec/a"]);
}
