//! Lets wireql link on a Linux system that has libpcap but not its development package.
//!
//! The build needs no header from that package. It needs only the unversioned name `libpcap.so`, which the linker
//! searches for. If that name is missing, this script copies the installed library to it in the build directory.

use std::path::PathBuf;
use std::process::Command;

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");

    let is_native_linux = env_var("HOST") == env_var("TARGET") && env_var("CARGO_CFG_TARGET_OS") == "linux";
    // The `pcap` crate searches the directory in this variable.
    let has_explicit_directory = !env_var("LIBPCAP_LIBDIR").is_empty();
    if !is_native_linux || has_explicit_directory || find_library("libpcap.so").is_some() {
        return Ok(());
    }

    // Debian and its derivatives use the second name.
    match find_library("libpcap.so.1").or_else(|| find_library("libpcap.so.0.8")) {
        Some(library) => {
            let out_dir = env_var("OUT_DIR");
            std::fs::copy(library, PathBuf::from(&out_dir).join("libpcap.so"))?;
            println!("cargo::rustc-link-search=native={out_dir}");
        }
        None => println!("cargo::warning=libpcap is missing: install libpcap-dev (Debian) or libpcap-devel (Fedora)"),
    }
    Ok(())
}

/// Returns the value of an environment variable, or an empty string if it is not set.
fn env_var(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

/// Returns the path at which the C compiler finds a library.
fn find_library(file_name: &str) -> Option<PathBuf> {
    let output = Command::new("cc").arg(format!("-print-file-name={file_name}")).output().ok()?;
    let path = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim());
    // If the compiler cannot find the library, it prints the name without a directory.
    path.is_absolute().then_some(path)
}
