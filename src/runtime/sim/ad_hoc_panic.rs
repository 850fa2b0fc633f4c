//! Tests that a panic ends only the ad hoc query in which it occurs. No real query panics, so the test edits a plan.

use std::{fs, panic, thread};

use wireql_traffic::packets::{Packet, START, host, pcap};

use super::harness::{compile_text, test_settings};
use crate::runtime::{AdHocInput, AdHocQuery, RunContext};
use crate::sql::physical::Expr;
use crate::sql::scalar::ScalarCall;
use crate::threads::{FailureReason, contain_panics, record_contained_panic};

#[test]
fn a_panic_in_any_level_fails_the_ad_hoc_query_and_not_its_parent() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !record_contained_panic(panic) {
            default_hook(panic);
        }
    }));
    let directory = tempfile::tempdir().unwrap();
    let files = [directory.path().join("in")];
    fs::write(&files[0], pcap(&[Packet::tcp(START, host(1), host(2))])).unwrap();
    let settings = test_settings(1);
    let parent = RunContext::new(&settings);

    // The first edge belongs to the low level, and the second edge to the high level.
    for edge_index in 0..2 {
        let mut plan = compile_text("SELECT time, max(len) FROM IP GROUP BY time").unwrap();
        let column = plan.edges[edge_index].columns.last_mut().unwrap();
        *column = Expr::call(ScalarCall::new("bug", |_, _| panic!("planted")), vec![column.clone()], column.ty());

        let failure = FailureReason::default();
        let run_query = || {
            contain_panics(&failure);
            let input =
                AdHocInput::Captures { files: files.to_vec(), _permit: parent.packet_tap.try_acquire().unwrap() };
            AdHocQuery::new(plan, &parent, &settings, input, 1 << 30, failure.clone()).run(|_| {})
        };
        drop(thread::scope(|scope| scope.spawn(run_query).join()));
        assert!(failure.get().is_some_and(|reason| reason.contains("planted")), "{failure:?}");
        assert!(!parent.handle.has_failed());
    }
}
