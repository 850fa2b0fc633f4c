//! Turns the rows of a flow log into flow records, so that the detectors that read `TRAFFIC` can run over history.
//!
//! The engine spreads each record evenly from its `first_seen` to its `last_seen`, so the replayed rates are estimates. A row
//! with `syns` becomes two records: its SYNs, and its other packets, which count as ACKs.

use std::collections::BTreeSet;

use super::catalog::Dataset;
use crate::exec::PacketNeeds;
use crate::packet::flag;
use crate::packet::schema::{field, record_field};
use crate::types::time::{Interval, SECOND};
use crate::types::{Batch, Column, ScalarRef, Type};

const TCP: i64 = 6;

fn find_column(dataset: &Dataset, name: &str, ty: Type) -> Option<usize> {
    dataset
        .position(name)
        .filter(|&position| dataset.schema.columns[position].1 == ty && position != dataset.schema.time_column)
}

/// Returns the dataset's column that has the name and the type of a field of a flow record.
fn column_for_field(dataset: &Dataset, index: usize) -> Option<usize> {
    field::get(index).and_then(|field| find_column(dataset, field.name, field.ty))
}

pub fn can_replay(dataset: &Dataset) -> bool {
    dataset.is_traffic && [field::PACKETS, field::BYTES].iter().all(|&index| column_for_field(dataset, index).is_some())
}

/// Returns the addresses and ports that the queries read and the dataset lacks. Those fields are NULL in every record.
pub fn missing_keys(dataset: &Dataset, needs: &PacketNeeds) -> Vec<&'static str> {
    let is_missing = |&name: &&str| {
        field::find(name)
            .is_some_and(|index| needs.columns.contains(&index) && column_for_field(dataset, index).is_none())
    };
    ["srcIP", "destIP", "protocol", "srcPort", "destPort"].into_iter().filter(is_missing).collect()
}

pub fn columns_to_read(dataset: &Dataset, needs: &PacketNeeds) -> BTreeSet<usize> {
    let fields = needs.columns.iter().copied().chain([field::PACKETS, field::BYTES, field::PROTOCOL]);
    let others = [("first_seen", Type::Timestamp), ("last_seen", Type::Timestamp), ("syns", Type::Integer)];
    let others = others.into_iter().filter_map(|(name, ty)| find_column(dataset, name, ty));
    fields.filter_map(|index| column_for_field(dataset, index)).chain(others).collect()
}

#[derive(Clone, Copy)]
struct Record {
    start: i64,
    end: i64,
    packets: i64,
    bytes: i64,
    flags: Option<i64>,
}

/// Returns the records for `rows`, which has the time in nanoseconds and the columns of [`columns_to_read`].
pub fn to_flow_records(dataset: &Dataset, needs: &PacketNeeds, rows: &Batch) -> Batch {
    let column = |name, ty| find_column(dataset, name, ty).map(|position| &rows.columns[field::COLUMNS + position]);
    let [packets, bytes, protocol, syns] =
        ["packets", "bytes", "protocol", "syns"].map(|name| column(name, Type::Integer));
    let [first_seen, last_seen] = ["first_seen", "last_seen"].map(|name| column(name, Type::Timestamp));

    let (mut records, mut source_rows) = (Vec::new(), Vec::new());
    for (row, &time) in rows.columns[field::TIME_NS].words.iter().enumerate() {
        let word = |column: Option<&Column>| column?.scalar(row).as_word();
        let last_instant = time.saturating_add(dataset.schema.period_ns - 1);
        let start = word(first_seen).unwrap_or(time).clamp(time, last_instant);
        let end =
            word(last_seen).map_or(last_instant, |second| second.saturating_add(SECOND - 1)).clamp(start, last_instant);
        let [packets, bytes] = [packets, bytes].map(|count| word(count).unwrap_or(0).max(0));
        let syns = word(syns).filter(|_| word(protocol) == Some(TCP)).map(|syns| syns.clamp(0, packets));

        let mut rest = Record { start, end, packets, bytes, flags: syns.map(|_| flag::ACK.into()) };
        if let Some(syns @ 1..) = syns {
            let syn_bytes = (i128::from(bytes) * i128::from(syns) / i128::from(packets)) as i64;
            records.push(Record { packets: syns, bytes: syn_bytes, flags: Some(flag::SYN.into()), ..rest });
            rest = Record { packets: packets - syns, bytes: bytes - syn_bytes, ..rest };
        }
        records.extend((rest.packets > 0 || rest.bytes > 0).then_some(rest));
        source_rows.resize(records.len(), row as u32);
    }

    let mut batch = Batch { len: records.len(), completeness: rows.completeness, ..Batch::default() };
    batch.columns.resize_with(field::COLUMNS, Column::default);
    batch.times = records
        .iter()
        .map(|record| Interval { from: record.start, to: record.end + 1 })
        .reduce(Interval::hull)
        .unwrap_or(rows.times);
    for index in needs.columns.iter().copied().chain([field::TIME_NS]).filter(|&index| index != field::UNUSED) {
        let (ty, out) = (field::type_of(index), &mut batch.columns[index]);
        let mut fill = |value: &dyn Fn(&Record) -> Option<i64>| out.fill(ty, records.iter().map(value));
        match (index, column_for_field(dataset, index), field::tcp_flag_mask(index)) {
            (..field::LEN, ..) => fill(&|record| field::time_value(index, record.end)),
            (field::PACKETS | record_field::WHOLE_PACKETS, ..) => fill(&|record| Some(record.packets)),
            (field::BYTES | field::LEN | record_field::WHOLE_BYTES | record_field::WHOLE_LEN, ..) => {
                fill(&|record| Some(record.bytes))
            }
            (record_field::START_TIME, ..) => fill(&|record| Some(record.start)),
            (record_field::DURATION, ..) => fill(&|record| Some(record.end - record.start)),
            (record_field::IS_FINAL, ..) => fill(&|_| Some(1)),
            (field::ORDINAL | field::ARRIVAL_WATERMARK, ..) => out.append(&rows.columns[index], &source_rows),
            (_, Some(position), _) => {
                out.reset(ty);
                out.append(&rows.columns[field::COLUMNS + position], &source_rows);
            }
            (field::FLAGS, ..) => fill(&|record| record.flags),
            (_, _, Some(mask)) => fill(&|record| Some((record.flags? & mask != 0).into())),
            _ => out.fill_constant(ty, ScalarRef::Null, records.len()),
        }
    }
    batch
}
