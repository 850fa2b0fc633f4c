//! What the fuzzer and the simulation need of the runtime without a command line.

use crate::exec::{BatchPool, MemoryPool};
use crate::metrics::WorkerCounters;
use crate::packet::{Frame, Frames, netflow};
use crate::runtime::ingest::{Burst, Decoder, Reassembled, StreamReassembly, WorkerBatch};
use crate::runtime::input_clock::{Extent, InputClock};
use crate::runtime::settings::{Partitioning, Settings};
use crate::runtime::shedding::Run;
use crate::sql;
use crate::sql::parser::SourceText;
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

/// A table's file is left out, so that no input can name one of this machine's.
pub fn compile(text: &str) -> Result<Plan, String> {
    let sources = [SourceText { origin: "fuzz".into(), stem: "fuzz".into(), text: text.into() }];
    let reads_file =
        |statement: &_| matches!(statement, crate::sql::parser::ast::Statement::Table { file: Some(_), .. });
    let is_question = crate::sql::parser::parse(text, 0).is_ok_and(|all| all.iter().any(reads_file));
    let request = sql::CompileOptions { is_question, sends_alerts: true, ..Default::default() };
    sql::compile(&sources, &request).map_err(|error| error.render(&sources, false))
}

pub fn settings(workers: usize) -> Settings {
    let lateness_ns = SECOND / 2;
    Settings {
        cores: vec![0; workers],
        intake: Default::default(),
        prefilters: false,
        dedup_ns: None,
        mirror_weight: 1,
        lateness_ns,
        flow_rules: netflow::FlowSettings {
            allowed: Vec::new(),
            rates: Vec::new(),
            ports: Vec::new(),
            timeout_ns: 60 * SECOND,
            lateness_ns,
        },
        receives_flows: false,
        budget: None,
        sheds: false,
        may_summarise: true,
        count: None,
        duration_ns: None,
        seed: 0,
        partitioning: Partitioning::Key,
        batch_rows: 4096,
        table_groups: 4096,
        chunk_bytes: 4096,
        account: MemoryPool::new(1 << 30),
        is_metered: false,
        has_pulse: false,
        sensor: None,
    }
}

/// Reads from the frames all that the plan would, and writes each value out.
pub fn dissect(plan: &Plan, list: &[Frame], buffer: &[u8]) {
    let (settings, mut found, mut shares) = (settings(1), Reassembled::default(), [WorkerBatch::default()]);
    let (frames, mut extractor) = (Frames { list, buffer, interfaces: &[] }, StreamReassembly::new(&settings));
    extractor.adopt(plan, &settings, false);
    extractor.take(&frames, InputClock::NEW, &mut found);
    let (extent, runs) = (Extent::of(list), &[Run { end: list.len(), pressure: 1 }]);
    let stretch = Burst {
        frames,
        extent,
        clock: InputClock::NEW,
        first_number: 0,
        runs,
        found: &found,
        sensor: None,
        is_of_exports: false,
    };
    Decoder::new(plan, &settings, BatchPool::new(1), false).decode(
        &stretch,
        &mut shares,
        &mut WorkerCounters::default(),
    );
    for (_, batch, _) in &shares[0].batches {
        for column in batch.columns.iter().filter(|column| column.len() > 0) {
            assert_eq!(column.len(), batch.len);
            (0..batch.len).for_each(|row| drop(column.cell(row).display(column.ty).to_string()));
        }
    }
}
