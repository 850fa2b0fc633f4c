//! `wireql man` and `wireql completions`, which generate their output from the definition of the command line.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::arguments::Arguments;
use crate::cli::failure::Failure;
use crate::cli::stdout::print;

/// The sections at the end of every man page, in roff.
const CLOSING_SECTIONS: &str = "\
.SH EXIT STATUS
0 on success, 1 if a run or a test case failed, and 2 for a usage error, such as an invalid flag, config key or query.
.SH FILES
.TP
/etc/wireql/wireql.toml
The config file of the service.
.TP
/var/lib/wireql
The state directory of the service, which holds its open alerts, unsent messages and baselines.
.SH SEE ALSO
The manual, which begins at /usr/share/doc/wireql/README.md.
";

/// Writes a man page for `wireql` and for each of its subcommands.
pub fn write_man_pages(directory: &Path) -> Result<(), Failure> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    fs::create_dir_all(directory)
        .and_then(|()| write_pages_recursively(&command, directory))
        .map_err(|error| Failure::runtime(format_args!("cannot write to {}: {error}", directory.display())))
}

fn write_pages_recursively(command: &clap::Command, directory: &Path) -> io::Result<()> {
    // The text after the help holds examples. It is removed here and added below as a section that is not reflowed.
    let page = Man::new(command.clone().after_help(None::<&str>)).source(concat!("wireql ", env!("CARGO_PKG_VERSION")));
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    if let Some(after_help) = command.get_after_help() {
        let examples = after_help.to_string().trim_start_matches("Examples:").replace('-', "\\-");
        roff.extend(format!(".SH EXAMPLES\n.nf{examples}\n.fi\n").bytes());
    }
    roff.extend(CLOSING_SECTIONS.bytes());
    fs::write(directory.join(page.get_filename()), roff)?;

    for subcommand in command.get_subcommands() {
        write_pages_recursively(subcommand, directory)?;
    }
    Ok(())
}

/// Prints the completion script for `shell`.
pub fn completions(shell: Shell) -> Result<(), Failure> {
    // The script is buffered because `generate` panics on a write error, such as a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "wireql", &mut script);
    print(String::from_utf8_lossy(&script))
}
