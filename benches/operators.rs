//! Microbenchmarks of decoding, group update and join, each on one thread.

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use wireql::bench::{BATCH_ROWS, Decode, Workload};
use wireql_traffic::packets::{self, Packet, Random, START};

/// Generates TCP frames from `sources` distinct addresses, a fifth of which are IPv6.
fn tcp_frames(batches: usize, sources: u64) -> Vec<Vec<u8>> {
    let mut random = Random(1);
    let frame = |_| {
        let source = random.below(sources) as u32;
        let address = if source.is_multiple_of(5) { packets::host6 } else { packets::host };
        Packet::tcp(START, address(source), address(source % 100)).frame()
    };
    (0..batches * BATCH_ROWS).map(frame).collect()
}

fn decoding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::Elements(BATCH_ROWS as u64));
    for (name, fields) in
        [("addresses", "srcIP, destIP"), ("seven_fields", "srcIP, destIP, srcPort, destPort, protocol, flags, len")]
    {
        let mut decode = Decode::new(&format!("SELECT count(*) FROM TCP GROUP BY {fields}"), &tcp_frames(1, 1000));
        group.bench_function(name, |bencher| bencher.iter(|| black_box(&mut decode).run()));
    }
}

fn group_update(criterion: &mut Criterion) {
    const BATCHES: usize = 1024;
    let mut group = criterion.benchmark_group("group_update");
    group.throughput(Throughput::Elements((BATCHES * BATCH_ROWS) as u64));
    for (name, aggregates) in [("count", "count(*)"), ("count_sum_max", "count(*), sum(len), max(len)")] {
        for flows in [1_000, 250_000] {
            let query = format!("SELECT {aggregates} FROM TCP GROUP BY time/60, srcIP, destIP");
            let workload = Workload::new(&query, &tcp_frames(BATCHES, flows));
            let mut update = workload.group_update();
            group.bench_function(format!("{name}/{flows}_flows"), |bencher| bencher.iter(&mut update));
        }
    }
}

/// Times a shard from its first input row to its last joined row.
fn join(criterion: &mut Criterion) {
    const BATCHES: usize = 64;
    let query = "SELECT a.len, b.len FROM TCP a, TCP b WHERE a.time/60 = b.time/60 AND a.srcIP = b.srcIP";
    let workload = Workload::new(query, &tcp_frames(BATCHES, 1 << 20));
    let run = |input| assert!(workload.run_high_level(input) > BATCHES, "every row matches itself");
    let mut group = criterion.benchmark_group("join");
    group.throughput(Throughput::Elements((2 * BATCHES * BATCH_ROWS) as u64));
    group.bench_function("65536_rows_a_side", |bencher| {
        bencher.iter_batched(|| workload.run_low_level(), run, BatchSize::LargeInput)
    });
}

criterion_group!(benches, decoding, group_update, join);
criterion_main!(benches);
