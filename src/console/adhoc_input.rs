//! Decides what an ad hoc query reads, and limits the number of queries that run at once.

use std::io;
use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;

use super::error::ApiError;
use super::state::{AdHocSettings, ConsoleState};
use crate::dataset::{self, Dataset, FileFormat};
use crate::runtime::AdHocInput;
use crate::sql;
use crate::types::time::{END, Interval, MILLISECOND, START};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestedSource {
    Packets,
    History,
}

/// The parameters in the URL of `POST /api/ask`.
#[derive(Deserialize)]
pub struct AdHocParameters {
    source: Option<RequestedSource>,
    /// The times of the stored rows to read, in milliseconds since 1970.
    since: Option<i64>,
    until: Option<i64>,
    /// Whether each sheet also has its rows as CSV.
    #[serde(default)]
    pub csv: bool,
    #[serde(default)]
    pub full_text: bool,
}

impl AdHocParameters {
    fn times(&self) -> Result<Interval, ApiError> {
        let to_ns = |time_ms: i64| time_ms.saturating_mul(MILLISECOND);
        let times = Interval { from: self.since.map_or(START, to_ns), to: self.until.map_or(END, to_ns) };
        if times.is_empty() {
            Err(ApiError::BadRequest("`since` must be earlier than `until`".into()))
        } else {
            Ok(times)
        }
    }
}

impl AdHocSettings {
    /// Whether the run reads Parquet, CSV or JSON-lines files in place of captures.
    pub fn reads_row_files(&self) -> bool {
        self.files.iter().any(|path| FileFormat::holds_rows(path))
    }

    /// Returns the stores of the history, or the files of rows that the run reads. This call blocks.
    pub fn open_datasets(&self) -> Result<Vec<Dataset>, String> {
        if self.reads_row_files() {
            return dataset::open_files(&self.files, self.time_column.as_deref());
        }
        match self.history.as_deref().map(Dataset::list_history) {
            None => Ok(Vec::new()),
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Some(result) => result.map_err(|error| format!("cannot read the history: {error}")),
        }
    }

    /// Checks that a query can get packets, either from a live capture or by reading the capture files again.
    pub fn check_packets_are_available(&self) -> Result<(), ApiError> {
        if self.files.iter().any(|path| path == "-" || !(path.is_file() || path.is_dir())) {
            Err(ApiError::CaptureIsPipe)
        } else if self.reads_row_files() || (self.files.is_empty() && !self.compile_options.is_live) {
            Err(ApiError::NoPackets)
        } else {
            Ok(())
        }
    }
}

/// Returns the input for the query `text`. A query over stored rows waits for its turn, and also gets the permit that it must
/// hold while it runs.
pub async fn choose_input(
    console: &Arc<ConsoleState>,
    parameters: &AdHocParameters,
    text: &str,
) -> Result<(AdHocInput, Option<OwnedSemaphorePermit>), ApiError> {
    let ad_hoc = &console.ad_hoc;
    let has_only_rows = ad_hoc.reads_row_files() || (ad_hoc.history.is_some() && !ad_hoc.has_source());
    let source = parameters.source.or(has_only_rows.then_some(RequestedSource::History));
    let reads_history = match source {
        Some(source) => source == RequestedSource::History,
        None if ad_hoc.history.is_none() => false,
        None => {
            let text = text.to_owned();
            // A history that cannot be read must not prevent a query on packets.
            let names_store = move |console: &ConsoleState| {
                let stores = console.ad_hoc.open_datasets().unwrap_or_default();
                stores.iter().any(|store| sql::reads_input(&text, &store.schema.name))
            };
            console.run_blocking(names_store).await?
        }
    };
    if reads_history {
        let permit = console.history_queries.clone().acquire_owned().await.ok();
        let datasets =
            console.run_blocking(|console| console.ad_hoc.open_datasets()).await?.map_err(ApiError::Conflict)?;
        if datasets.is_empty() {
            return Err(ApiError::NoHistory);
        }
        return Ok((AdHocInput::Stored(datasets, parameters.times()?), permit));
    }
    ad_hoc.check_packets_are_available()?;
    let permit = console.run.packet_tap.try_acquire().ok_or(ApiError::TooManyQueries)?;
    let files = ad_hoc.files.clone();
    Ok((
        if files.is_empty() { AdHocInput::Live(permit) } else { AdHocInput::Captures { files, _permit: permit } },
        None,
    ))
}
