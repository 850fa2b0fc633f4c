//! Lets the build link where libpcap is installed without its development package.
//!
//! No header is needed, only the unversioned name that the linker looks for.

use std::path::PathBuf;
use std::process::Command;

/// Where the C compiler would find a library. It echoes the bare name of one that it cannot.
fn find(library: &str) -> Option<PathBuf> {
    let output = Command::new("cc").arg(format!("-print-file-name={library}")).output().ok()?;
    Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim())).filter(|path| path.is_absolute())
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name: &str| std::env::var(name).unwrap_or_default();
    let is_native_linux = variable("HOST") == variable("TARGET") && variable("CARGO_CFG_TARGET_OS") == "linux";
    if !is_native_linux || !variable("LIBPCAP_LIBDIR").is_empty() || find("libpcap.so").is_some() {
        return Ok(());
    }
    match find("libpcap.so.1").or_else(|| find("libpcap.so.0.8")) {
        Some(library) => {
            std::fs::copy(library, PathBuf::from(variable("OUT_DIR")).join("libpcap.so"))?;
            println!("cargo::rustc-link-search=native={}", variable("OUT_DIR"));
        }
        None => println!("cargo::warning=libpcap is missing: install libpcap-dev (Debian) or libpcap-devel (Fedora)"),
    }
    Ok(())
}
