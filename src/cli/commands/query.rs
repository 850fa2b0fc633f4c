//! `wireql query`: `run`, with the query's text on the command line.

use super::run;
use crate::cli::Failure;
use crate::cli::config::{self, Options};

pub fn query(text: String, flags: Options) -> Result<(), Failure> {
    let (select, param, table) = (flags.select.clone(), flags.param.clone(), flags.table.clone());
    // The settings file's own choices of these are about its query files, which this text replaces.
    run::run(&Options { text: Some(text), select, param, table, ..config::complete(flags)? })
}
