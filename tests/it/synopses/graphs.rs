//! Compares the graph synopses of random graphs with the distances that the Floyd-Warshall algorithm finds.

use std::collections::BTreeSet;

use wireql::{Compiler, Quality, Value};
use wireql_traffic::packets::{Packet, Random, START, host};

use super::run_events;
use crate::support::library::{lines, number, run_packets};

const VERTICES: usize = 30;

/// Returns the number of hops between each pair of vertices. A vertex without an edge is not in the graph.
fn all_distances(edges: &[(i64, i64)]) -> Vec<Vec<Option<i64>>> {
    let mut distances = vec![vec![None; VERTICES]; VERTICES];
    for &(a, b) in edges {
        let (a, b) = (a as usize, b as usize);
        (distances[a][b], distances[b][a]) = (Some(1), Some(1));
        (distances[a][a], distances[b][b]) = (Some(0), Some(0));
    }
    for via in 0..VERTICES {
        for (a, b) in (0..VERTICES).flat_map(|a| (0..VERTICES).map(move |b| (a, b))) {
            let through = distances[a][via].zip(distances[via][b]).map(|(first, second)| first + second);
            distances[a][b] = distances[a][b].into_iter().chain(through).min();
        }
    }
    distances
}

#[test]
fn a_graph_that_exceeds_the_memory_limit_is_null_and_marked() {
    let packets = Vec::from_iter((0..300_000).map(|n| Packet::tcp(START + i64::from(n), host(n), host(1))));
    let query = "SELECT count(*), edge_count(spanner(srcIP, destIP, 3)) FROM IP GROUP BY time";
    let rows = run_packets(&Compiler::new().memory_limit(4 << 20).compile(query).unwrap(), &packets);
    assert_eq!((lines(&rows), rows[0].quality()), (vec!["300000,".to_owned()], Quality::LowerBound));
}

#[test]
fn components_are_exact_and_spanner_distances_are_within_their_stretch() {
    let mut removed_edges = 0.0;
    for seed in 0..60 {
        let (mut random, stretch) = (Random(seed), 1 + seed as i64 % 4);
        let edge_count = random.pick(&[8, 20, 40, 150]);
        let mut vertex = || random.below(VERTICES as u64) as i64;
        let edges = Vec::from_iter((0..edge_count).map(|_| (vertex(), vertex())));
        let distances = all_distances(&edges);

        // The edges have the time 0, and every pair of vertices follows with the time 1.
        let query = format!(
            "QUERY graphs: SELECT time, components(a, b) AS parts, spanner(a, b, {stretch}) AS graph FROM events
                 WHERE time_ns = 0 GROUP BY time;
             SELECT a, b, hop_distance(graph, a, b) AS hops, component_of(parts, a) = component_of(parts, b) AS is_joined,
                 component_size(parts, a) AS size, eccentricity(graph, a) AS furthest, component_count(parts) AS count,
                 largest_component(graph) AS largest, edge_count(graph) AS edges
             FROM events JOIN graphs USING (time) WHERE time_ns = 1"
        );
        let run = |edges: &[(i64, i64)]| {
            let pairs = (0..VERTICES as i64).flat_map(|a| (0..VERTICES as i64).map(move |b| (1, a, b)));
            run_events(&query, 0, edges.iter().map(|&(a, b)| (0, a, b)).chain(pairs))
        };
        let rows = run(&edges);
        assert_eq!(rows.len(), VERTICES * VERTICES);
        assert!(lines(&rows) == lines(&run(&Vec::from_iter(edges.iter().rev().map(|&(a, b)| (b, a))))), "seed {seed}");

        let size_of = |a: usize| distances[a].iter().flatten().count() as i64;
        for row in &rows {
            let [a, b] = ["a", "b"].map(|column| number(row, column) as usize);
            let is_stretched = |column, exact: Option<i64>| match (row.get(column).unwrap(), exact) {
                (Value::Integer(hops), Some(exact)) => (exact..=stretch * exact).contains(hops),
                (found, exact) => *found == Value::Null && exact.is_none(),
            };
            assert!(is_stretched("hops", distances[a][b]), "seed {seed}: {row:?}");
            assert!(is_stretched("furthest", distances[a].iter().flatten().copied().max()), "seed {seed}: {row:?}");
            assert_eq!(row.get("is_joined") == Some(&Value::Boolean(true)), distances[a][b].is_some());
            assert_eq!(row.get("size"), Some(&distances[a][a].map_or(Value::Null, |_| Value::Integer(size_of(a)))));
        }
        let first_members =
            BTreeSet::from_iter(distances.iter().filter_map(|row| row.iter().position(Option::is_some)));
        assert_eq!(number(&rows[0], "count"), first_members.len() as f64);
        assert_eq!(number(&rows[0], "largest"), (0..VERTICES).map(size_of).max().unwrap() as f64);
        let distinct_edges = distances.iter().flatten().filter(|distance| **distance == Some(1)).count() / 2;
        removed_edges += distinct_edges as f64 - number(&rows[0], "edges");
    }
    assert!(removed_edges > 500.0, "{removed_edges}");
}
