//! Compiles queries and decodes frames without a command line, for the fuzzer and the simulation.

use crate::exec::BatchPool;
use crate::metrics::WorkerCounters;
use crate::packet::{Frame, Frames};
use crate::registry::Extensions;
use crate::runtime::ingest::{BatchBuilder, Burst, ExportReader, MessageFinder, Reassembled, TcpStreams, WorkerBatch};
use crate::runtime::input_clock::{InputClock, TimeExtent};
use crate::runtime::settings::Settings;
use crate::runtime::shedding::ShedSpan;
use crate::sql;
use crate::sql::parser::SourceText;
use crate::sql::parser::ast::Statement;
use crate::sql::physical::Plan;
use crate::types::time::SECOND;

/// Compiles `text`, and returns the plan or the rendered error.
///
/// Fuzzed input must not be able to read this machine's files. Text that loads a table from a file is therefore
/// compiled as an ad hoc query, for which the compiler refuses such tables.
pub fn compile_text(text: &str) -> Result<Plan, String> {
    let sources = [SourceText::new("fuzz", "fuzz", text)];
    let loads_table_file = sql::parser::parse(text, 0).is_ok_and(|statements| {
        statements.iter().any(|statement| matches!(statement, Statement::Table { file: Some(_), .. }))
    });
    let options = sql::CompileOptions {
        definitions: Extensions::new().definitions,
        is_ad_hoc: loads_table_file,
        sends_alerts: true,
        ..Default::default()
    };
    sql::compile(&sources, &options).map_err(|error| error.render(&sources, false))
}

/// Returns fixed settings that do not depend on the machine, with every optional feature off.
pub fn test_settings(workers: usize) -> Settings {
    Settings { table_groups: 4096, ..Settings::fixed(workers, 1 << 30, SECOND / 2, 0) }
}

/// Decodes every column that `plan` reads from the frames, and formats every value. A bug shows up as a panic.
pub fn decode_and_format(plan: &Plan, frame_list: &[Frame], buffer: &[u8]) {
    let settings = test_settings(1);
    let is_live = false;
    let frames = Frames { list: frame_list, buffer, interfaces: &[] };

    let mut export_reader = ExportReader::new(&settings);
    let mut reassembled = Reassembled::default();
    export_reader.set_plan(plan, &settings, is_live);
    export_reader.process_captured(&frames, InputClock::INITIAL, &mut reassembled);

    let shed_spans = &[ShedSpan { end: frame_list.len(), shed_factor: 1 }];
    let streams = TcpStreams::new(&settings, 1);
    MessageFinder::new(plan, &settings).find_messages(&streams, 0, frames, shed_spans, &mut reassembled, || false);

    let burst = Burst {
        frames,
        extent: TimeExtent::from_frames(frame_list),
        clock_before: InputClock::INITIAL,
        first_packet_number: 0,
        shed_spans,
        reassembled: &reassembled,
        sensor: None,
        is_from_flow_socket: false,
    };
    let mut batch_builder = BatchBuilder::new(plan, &settings, BatchPool::new(1), is_live);
    let mut worker_batches = [WorkerBatch::default()];
    batch_builder.decode(&burst, &mut worker_batches, &mut WorkerCounters::default());

    for batch in worker_batches[0].batches.iter().map(|decoded| &decoded.batch) {
        // The columns that the plan does not read are empty.
        for column in batch.columns.iter().filter(|column| column.len() > 0) {
            assert_eq!(column.len(), batch.len);
            for row in 0..batch.len {
                drop(column.scalar(row).display(column.ty).to_string());
            }
        }
    }
}
