//! `wireql query`: a run whose query is written on the command line.

use super::run;
use crate::cli::config::{self, Options};
use crate::cli::failure::Failure;

pub fn query(text: String, flags: Options) -> Result<(), Failure> {
    // In a config file, `select`, `param` and `table` refer to the file's queries, which `text` replaces. These three
    // options therefore come from the flags alone.
    let options = Options {
        query_text: Some(text),
        select: flags.select.clone(),
        param: flags.param.clone(),
        table: flags.table.clone(),
        ..config::load(flags)?
    };
    run::run(&options)
}
