//! Tests sharing between queries, load shedding, the memory limit and lookup tables.

mod budget;
pub mod lookup_tables;
mod low_level;
mod memory_limit;
mod pushdown;
mod query_memory;
mod shedding_strategies;
