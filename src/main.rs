//! The `wireql` command.

fn main() -> std::process::ExitCode {
    wireql::main()
}
