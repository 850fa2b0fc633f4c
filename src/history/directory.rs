//! Makes the changes to one store's directory, each of which a crash leaves either complete or undone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::data_file::DataFile;
use super::manifest::{Manifest, PendingRenames};

pub const WORK_DIRECTORY: &str = ".work";

pub struct StoreDirectory {
    pub name: String,
    pub path: PathBuf,
    work_directory: PathBuf,
    pub manifest: Manifest,
    /// The size of each file.
    pub files: BTreeMap<DataFile, u64>,
}

impl StoreDirectory {
    /// Opens a store, which need not exist yet, and completes its last commit.
    pub fn open(root: &Path, name: &str) -> io::Result<StoreDirectory> {
        let path = root.join(name);
        let manifest = Manifest::load(&path)?.unwrap_or_else(Manifest::empty);
        let work_directory = root.join(WORK_DIRECTORY);
        let mut store = StoreDirectory { name: name.into(), path, work_directory, manifest, files: BTreeMap::new() };
        store.complete_renames()?;
        store.list_files()?;
        // If the manifest has been removed by hand, a new file must still not replace an old file.
        store.manifest.sequence = store.files.keys().map(|file| file.sequence).fold(store.manifest.sequence, u64::max);
        Ok(store)
    }

    pub fn list_files(&mut self) -> io::Result<()> {
        let files = if self.path.exists() { DataFile::list(&self.path)? } else { Vec::new() };
        let with_size = |file: DataFile| Ok((file, file.path(&self.path).metadata()?.len()));
        self.files = files.into_iter().map(with_size).collect::<io::Result<_>>()?;
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().sum()
    }

    /// Returns the path at which a file is written before it joins the store.
    pub fn work_path(&self, file: DataFile) -> PathBuf {
        self.work_directory.join(format!("{}.{}.part", self.name, file.name()))
    }

    /// Commits the files that `renames` adds, which must be complete and synced at their work paths. After an error,
    /// nothing has changed. After a success, the caller must call [`Self::complete_renames`].
    pub fn commit(&mut self, mut manifest: Manifest, renames: PendingRenames) -> io::Result<()> {
        if !renames.added.is_empty() {
            sync_directory(&self.work_directory)?;
        }
        manifest.pending = Some(renames).filter(|renames| !renames.added.is_empty() || !renames.removed.is_empty());
        manifest.save(&self.path)?;
        self.manifest = manifest;
        Ok(())
    }

    /// Moves the files of the latest commit into place. Repeating this does no harm.
    pub fn complete_renames(&mut self) -> io::Result<()> {
        let Some(renames) = &self.manifest.pending else { return Ok(()) };
        for &file in &renames.added {
            let work_path = self.work_path(file);
            if let Ok(metadata) = work_path.metadata() {
                let day = file.day_directory(&self.path);
                if !day.exists() {
                    fs::create_dir_all(&day).and_then(|()| sync_directory(&self.path))?;
                }
                fs::rename(work_path, file.path(&self.path))?;
                self.files.insert(file, metadata.len());
                sync_directory(&day)?;
            }
        }
        for file in renames.removed.iter().filter(|file| !renames.added.contains(file)) {
            remove_if_present(&file.path(&self.path))?;
            self.files.remove(file);
        }
        Ok(())
    }

    /// Removes the latest commit's renames from the manifest. A reader would otherwise take a file that has since been
    /// merged or deleted for a file that has not arrived.
    fn settle(&mut self, change: impl FnOnce(&mut Manifest)) -> io::Result<()> {
        self.complete_renames()?;
        let mut manifest = self.manifest.clone();
        change(&mut manifest);
        self.commit(manifest, PendingRenames::default())
    }

    /// Replaces `inputs`, which belong to one day, with the file `merged` that is waiting at its work path.
    pub fn replace_files(&mut self, inputs: &[DataFile], merged: DataFile) -> io::Result<()> {
        self.settle(|_| {})?;
        let (day, staged) = (merged.day_directory(&self.path), self.work_directory.join(format!("{}.day", self.name)));
        let _ = fs::remove_dir_all(&staged);
        fs::create_dir(&staged)?;
        let input_names: Vec<String> = inputs.iter().map(|input| input.name()).collect();
        for entry in day.read_dir()? {
            let name = entry?.file_name();
            if !input_names.iter().any(|input| name == **input) {
                fs::hard_link(day.join(&name), staged.join(&name))?;
            }
        }
        let bytes = self.work_path(merged).metadata()?.len();
        fs::rename(self.work_path(merged), staged.join(merged.name()))?;
        sync_directory(&staged)?;
        renameat_with(CWD, &staged, CWD, &day, RenameFlags::EXCHANGE)?;
        self.files.retain(|file, _| !inputs.contains(file));
        self.files.insert(merged, bytes);
        sync_directory(&self.path)?;
        // This keeps the set small, and is saved with the next commit.
        self.manifest.with_files.insert(merged.windows(self.manifest.period_ns));
        fs::remove_dir_all(&staged)
    }

    /// Deletes files, and records that nothing before `time` is stored any longer.
    pub fn expire(&mut self, files: &[DataFile], time: i64) -> io::Result<()> {
        let change = |manifest: &mut Manifest| {
            manifest.expire_before(time);
            files.iter().for_each(|file| manifest.with_files.remove(file.windows(manifest.period_ns)));
            manifest
                .cut_window
                .take_if(|window| window.covered.to <= time || window.files.iter().any(|file| files.contains(file)));
        };
        // On a full disk, the manifest can be written only after the files have gone.
        let first_attempt = self.settle(change);
        for file in files {
            remove_if_present(&file.path(&self.path))?;
            self.files.remove(file);
            // This fails while the day has other files.
            let _ = fs::remove_dir(file.day_directory(&self.path));
        }
        first_attempt.or_else(|_| self.settle(change))
    }
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
