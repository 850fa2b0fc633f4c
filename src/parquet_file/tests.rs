//! Round trips through the writer and the decoder, and reads of damaged files.

use std::io::Write;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::types::{Batch, Column, ScalarRef, Type, Value, address};

const TYPES: [Type; 8] = [
    Type::Boolean,
    Type::Integer,
    Type::Float,
    Type::String,
    Type::Address,
    Type::Prefix,
    Type::Timestamp,
    Type::Duration,
];

fn value_for(ty: Type, number: i64) -> Value {
    let ip = if number % 3 == 0 {
        format!("2001:db8::{:x}", number as u16)
    } else {
        std::net::Ipv4Addr::from_bits(number as u32).to_string()
    };
    match ty {
        Type::Boolean => Value::boolean(number % 2 == 0),
        Type::Float => Value::float(number as f64 / 7.0),
        Type::String => Value::string(&format!("é{number}")),
        Type::Address => address::parse(&ip).unwrap(),
        Type::Prefix => address::parse(&format!("{ip}/24")).unwrap(),
        Type::Timestamp => Value::from_word(ty, Some(number / 1000 * 1000)),
        Type::Duration => Value::duration(number % (1 << 48)),
        _ => Value::integer(number),
    }
}

fn batch_of(numbers: &[Option<i64>]) -> Batch {
    let mut batch = Batch::default();
    batch.reset(TYPES.into_iter());
    for column in &mut batch.columns {
        for number in numbers {
            let value = number.map(|number| value_for(column.ty, number));
            column.push(value.as_ref().map_or(ScalarRef::Null, Value::as_scalar));
        }
    }
    Batch { len: numbers.len(), ..batch }
}

fn encode(batch: &Batch) -> Vec<u8> {
    let columns = TYPES.iter().map(|&ty| ColumnLayout::new(&ty.to_string(), ty)).collect();
    let mut writer = ParquetWriter::new(Vec::new(), &FileLayout::new(columns, None, 1)).unwrap();
    writer.write_row_groups(&batch.column_refs(), &batch.all_rows()).unwrap();
    writer.finish().unwrap()
}

fn open(bytes: &[u8]) -> Result<Arc<ParquetFile>, String> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    ParquetFile::open("x.parquet".into(), file, &Arc::default()).map(Arc::new)
}

fn decode(file: &Arc<ParquetFile>, column: &FileColumn) -> Result<Vec<Value>, String> {
    let (mut values, mut part) = (Vec::new(), Column::default());
    for row_group in 0..file.row_group_count() {
        let mut decoder = ColumnDecoder::new(file, row_group, Some(column), column.ty)?;
        for first_row in (0..file.rows_in(row_group)).step_by(1000) {
            decoder.read(1000.min(file.rows_in(row_group) - first_row), &mut part)?;
            values.extend((0..part.len()).map(|row| Value::new(part.ty, part.scalar(row))));
        }
    }
    Ok(values)
}

fn check_round_trip(numbers: &[Option<i64>]) {
    let batch = batch_of(numbers);
    let file = open(&encode(&batch)).unwrap();
    for (column, original) in file.columns.iter().zip(&batch.columns) {
        let expected: Vec<Value> = (0..batch.len).map(|row| Value::new(original.ty, original.scalar(row))).collect();
        assert!(decode(&file, column).unwrap() == expected, "{}", column.name);
    }
    assert_eq!(file.columns.len(), TYPES.len());
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]
    #[test]
    fn runs_of_values_and_nulls_come_back_unchanged(
        runs in prop::collection::vec((prop::option::of(prop_oneof![-3..300i64, any::<i64>()]), prop_oneof![1..3usize, 1..80usize]), 0..60),
    ) {
        check_round_trip(&Vec::from_iter(runs.into_iter().flat_map(|(number, length)| std::iter::repeat_n(number, length))));
    }
}

#[test]
fn keys_of_one_two_and_three_bytes_come_back_unchanged() {
    for distinct in [256, 257, 65_537] {
        check_round_trip(&Vec::from_iter((0..2 * distinct).map(|row| Some(row % distinct * 3 + 1))));
    }
}

#[test]
fn the_bloom_filter_has_every_value_and_few_others() {
    let file = open(&encode(&batch_of(&Vec::from_iter((0..5000).map(Some))))).unwrap();
    let may_contain =
        |number: &i64| file.may_contain(0, file.column("string").unwrap(), format!("é{number}").as_bytes());
    assert_eq!((0..5000).filter(may_contain).count(), 5000);
    assert!((5000..10_000).filter(may_contain).count() < 100);
}

#[test]
fn a_damaged_byte_gives_an_error_or_values_and_never_a_panic() {
    let bytes = encode(&batch_of(&Vec::from_iter((0..40).map(|row| (row % 7 != 0).then_some(row % 5)))));
    let mut errors = 0;
    for position in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[position] ^= 0x55;
        let result =
            open(&damaged).and_then(|file| file.columns.iter().try_for_each(|column| decode(&file, column).map(drop)));
        errors += usize::from(
            result.inspect_err(|error| assert!(error.starts_with("cannot read x.parquet: "), "{error}")).is_err(),
        );
    }
    assert!(errors > bytes.len() / 4);
}
