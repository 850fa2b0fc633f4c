//! `wireql man` and `wireql completions`, both made from the definition of the command line.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::{Arguments, Failure, print};

const ENDING: &str = "\
.SH EXIT STATUS
0 on success, 1 if a run or a case failed, and 2 if what was asked is wrong.
.SH FILES
.TP
/etc/wireql/wireql.toml
The service's settings.
.TP
/var/lib/wireql
Its open alerts, unsent messages and baselines.
.SH SEE ALSO
The manual, which begins at /usr/share/doc/wireql/README.md.
";

pub fn write_pages(folder: &Path) -> Result<(), Failure> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let written = std::fs::create_dir_all(folder).and_then(|()| write_page(&command, folder));
    written.map_err(|error| Failure::running(format_args!("cannot write to {}: {error}", folder.display())))
}

fn write_page(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let (page, mut text) = (clap_mangen::Man::new(command.clone().after_help(None::<&str>)), Vec::new());
    let page = page.source(concat!("wireql ", env!("CARGO_PKG_VERSION")));
    page.render(&mut text)?;
    if let Some(examples) = command.get_after_help().map(ToString::to_string) {
        text.extend(
            format!(".SH EXAMPLES\n.nf{}\n.fi\n", examples.trim_start_matches("Examples:").replace('-', "\\-")).bytes(),
        );
    }
    std::fs::write(folder.join(page.get_filename()), [&text, ENDING.as_bytes()].concat())?;
    command.get_subcommands().try_for_each(|own| write_page(own, folder))
}

pub fn completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "wireql", &mut script);
    print(String::from_utf8_lossy(&script))
}
