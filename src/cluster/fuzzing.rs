//! The reading of a log, for the fuzzer.

use super::aggregator::{LogState, Verdict};
use super::log::{SensorFrame, entry, rows};
use crate::sql::physical::Plan;
use crate::types::time::START;

/// The bytes are frames, one after another. A body that is not compressed is taken as what one would expand to.
pub fn read_anything(mut bytes: &[u8], plan: &Plan) {
    let mut book = LogState::new(0, START);
    book.enrol(&["s0".into(), "s1".into()], plan);
    while let Ok((frame, rest)) = postcard::take_from_bytes::<SensorFrame>(bytes) {
        let (before, seal) = (book.closed, (frame.plan % 8 == 0).then_some(frame.window));
        if let Verdict::Rows(chunk) = book.take(usize::from(frame.sensor == "s1"), frame, plan) {
            let body = entry::expand(&chunk.body, 1 << 20).unwrap_or(chunk.body);
            for batch in rows::unpack(&entry::compress(&body), &chunk.listed, plan).unwrap_or_default() {
                batch.columns.iter().for_each(|column| {
                    (0..batch.len).for_each(|row| drop(column.cell(row).display(column.ty).to_string()))
                });
            }
        }
        seal.into_iter().for_each(|until| _ = book.seal(until, plan));
        assert!(book.mark().watermark >= before);
        book.is_start_for(plan.beat().floor(book.closed), plan, &plan.kept_stages());
        bytes = rest;
    }
}
