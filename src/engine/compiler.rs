//! Compiles GSQL for a run inside another program.

use std::time::Duration;

use super::error::CompileError;
use crate::extension::DataType;
use crate::packet::{FileSchema, LinkType};
use crate::registry::Extensions;
use crate::sql::parser::{Diagnostic, SourceText};
use crate::sql::physical::{MemoryLimit, Plan};
use crate::sql::{self, CompileOptions};
use crate::types::Type;
use crate::types::time::{DAY, SECOND};

const DEFAULT_MEMORY_BYTES: usize = 1 << 30;
const MIN_MEMORY_BYTES: usize = 1 << 20;
const LINKTYPE_ETHERNET: u16 = 1;

/// The settings from which [`Queries`] are compiled.
#[derive(Clone)]
#[must_use]
pub struct Compiler {
    options: CompileOptions,
    lateness_ns: i64,
    link_number: u16,
    seed: u64,
}

impl Default for Compiler {
    fn default() -> Compiler {
        let options = CompileOptions {
            definitions: Extensions::new().definitions,
            memory_limit: MemoryLimit { bytes: DEFAULT_MEMORY_BYTES, workers: 1, flag: "the memory limit" },
            ..CompileOptions::default()
        };
        Compiler { options, lateness_ns: 2 * SECOND, link_number: LINKTYPE_ETHERNET, seed: 0 }
    }
}

impl Compiler {
    pub fn new() -> Compiler {
        Compiler::default()
    }

    /// Lets the queries use the functions, aggregates and streams in `extensions`.
    pub fn extensions(mut self, extensions: &Extensions) -> Compiler {
        self.options.definitions = extensions.definitions.clone();
        self
    }

    /// Sets a PARAM, like the flag `--param`.
    pub fn parameter(mut self, name: &str, value: &str) -> Compiler {
        self.options.params.push((name.into(), value.into()));
        self
    }

    /// Sets the file of a TABLE, like the flag `--table`.
    pub fn table(mut self, name: &str, path: &str) -> Compiler {
        self.options.tables.push((name.into(), path.into()));
        self
    }

    /// Declares a stream whose rows come from [`Engine::push_row`](crate::Engine::push_row). The stream has the column
    /// `timestamp` before `columns`, and a query can also name `time`, `time_ms` and `time_ns`.
    pub fn input(mut self, name: &str, columns: &[(&str, DataType)]) -> Compiler {
        let own_columns = columns.iter().map(|&(name, ty)| (name.into(), ty.to_type()));
        self.options.files.push(FileSchema {
            name: name.into(),
            columns: [("timestamp".into(), Type::Timestamp)].into_iter().chain(own_columns).collect(),
            time_column: 0,
            time_unit_ns: 1,
            period_ns: 1,
            quality_column: None,
        });
        self
    }

    /// Sets how long a window stays open after its end, for input that is out of order. The default is 2 seconds, and the
    /// maximum is a day.
    pub fn lateness(self, lateness: Duration) -> Compiler {
        Compiler { lateness_ns: lateness.as_nanos().min(DAY as u128) as i64, ..self }
    }

    /// Limits the state of each engine, like the flag `--memory`. The default is 1 GiB, and the minimum is 1 MiB.
    pub fn memory_limit(mut self, bytes: usize) -> Compiler {
        self.options.memory_limit.bytes = bytes.clamp(MIN_MEMORY_BYTES, usize::MAX / 4);
        self
    }

    /// Sets the `LINKTYPE_*` number of the frames, as in a capture file. The default is Ethernet.
    pub fn link_type(self, link_number: u16) -> Compiler {
        Compiler { link_number, ..self }
    }

    /// Sets the seed of the samples and the sketches, like the flag `--seed`. The default is 0.
    pub fn seed(self, seed: u64) -> Compiler {
        Compiler { seed, ..self }
    }

    /// Compiles the statements in `text`. A bare SELECT gets the name `query`.
    ///
    /// TABLE and INCLUDE statements read files, so do not pass text from someone who must not read this host's files.
    pub fn compile(&self, text: &str) -> Result<Queries, CompileError> {
        let mut sources = vec![SourceText::new("<query>", "query", text)];
        let plan = self
            .check_link_type()
            .and_then(|()| sql::load_includes(&mut sources))
            .and_then(|()| sql::compile(&sources, &self.options))
            .map_err(|diagnostic| CompileError::new(&diagnostic, &sources))?;
        Ok(Queries {
            plan,
            inputs: self.options.files.clone(),
            memory_bytes: self.options.memory_limit.bytes,
            lateness_ns: self.lateness_ns,
            link_number: self.link_number,
            seed: self.seed,
        })
    }

    fn check_link_type(&self) -> Result<(), Diagnostic> {
        if LinkType::from_number(self.link_number) != LinkType::Unknown {
            return Ok(());
        }
        Err(Diagnostic::without_span(format!("the link type {} is not supported", self.link_number))
            .with_help(format!("the supported link types are {}", LinkType::SUPPORTED)))
    }
}

/// Compiled queries. Any number of [engines](crate::Engine) can run them, each on its own thread if need be.
pub struct Queries {
    pub(super) plan: Plan,
    pub(super) inputs: Vec<FileSchema>,
    pub(super) memory_bytes: usize,
    pub(super) lateness_ns: i64,
    pub(super) link_number: u16,
    pub(super) seed: u64,
}

impl Queries {
    /// Returns what the command would log as warnings, such as a table without rows.
    pub fn warnings(&self) -> &[String] {
        &self.plan.warnings
    }
}

impl std::fmt::Debug for Queries {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(self.plan.outputs.iter().map(|output| &output.name)).finish()
    }
}
