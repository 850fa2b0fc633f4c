//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Whatever happens, the file is then wholly the old one or wholly the new, which is given.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<File> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    let written = file.write_all(content).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all()).map(|()| file)
}
