//! Encodes a column chunk as a dictionary page and one page of keys.
//!
//! The `parquet` crate's own encoder formats, hashes and copies a string for every row, which made storing a flow log slower
//! than computing it. Here each row costs one lookup of its word, and each distinct value is formatted once.

use std::io::Write;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::bloom_filter::Sbbf;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use crate::types::{Column, ScalarRef, SeededHashMap, Type};

pub const ZSTD_LEVEL: i32 = 1;
/// A search for one value reads this share of the row groups in vain, for each column that it tests.
const BLOOM_FALSE_POSITIVE_RATE: f64 = 0.01;
/// A longer string is not worth having in the footer as a column's minimum or maximum.
const MAX_BOUND_BYTES: usize = 256;
/// Words below this limit, such as ports and most counts, find their keys in an array instead of a hash table.
const SMALL_WORDS: usize = 1 << 16;
/// Shorter runs of one key are left to zstd.
const MIN_RUN: usize = 32;
const NO_KEY: u32 = u32::MAX;

/// The distinct values of some rows of a column.
pub struct Dictionary<'a> {
    ty: Type,
    values: Vec<ScalarRef<'a>>,
    /// The position in `values` for each row that is not NULL.
    keys: Vec<u32>,
    /// For each row, 0 if it is NULL, and otherwise 1. These are Parquet's definition levels.
    levels: Vec<u32>,
}

impl<'a> Dictionary<'a> {
    /// Returns `None` if a dictionary does not suit the type, or would not make the numbers smaller.
    pub fn build(column: &'a Column, rows: &[u32]) -> Option<Dictionary<'a>> {
        let is_text = matches!(column.ty, Type::String | Type::Address | Type::Prefix);
        if !is_text && !matches!(column.ty, Type::Integer | Type::Timestamp) {
            return None;
        }
        let mut levels = vec![1; rows.len()];
        // Gathering the words in a loop of their own lets the cache misses overlap.
        let mut words: Vec<i64> = rows.iter().map(|&row| column.words[row as usize]).collect();
        if column.has_nulls() {
            levels = rows.iter().map(|&row| u32::from(!column.nulls[row as usize])).collect();
            let mut levels = levels.iter();
            words.retain(|_| levels.next() == Some(&1));
        }

        let (mut values, mut keys) = (Vec::new(), Vec::with_capacity(words.len()));
        let mut by_small_word = vec![NO_KEY; SMALL_WORDS.min(16 * rows.len())];
        let (mut by_word, mut by_bytes) = (SeededHashMap::default(), SeededHashMap::default());
        for run in words.chunk_by(|a, b| a == b) {
            let word = run[0];
            let (value, key) = if word < 0 && is_text {
                (ScalarRef::Bytes(column.heap_slice(word)), by_bytes.entry(column.heap_slice(word)).or_insert(NO_KEY))
            } else {
                (
                    ScalarRef::Inline(word),
                    by_small_word.get_mut(word as usize).unwrap_or_else(|| by_word.entry(word).or_insert(NO_KEY)),
                )
            };
            if *key == NO_KEY {
                *key = values.len() as u32;
                values.push(value);
            }
            keys.extend(std::iter::repeat_n(*key, run.len()));
        }
        let is_worthwhile = is_text || values.len() <= rows.len() / 2;
        (is_worthwhile && !values.is_empty()).then_some(Dictionary { ty: column.ty, values, keys, levels })
    }

    /// Returns the pages, and their description for [`append_column`](parquet::file::writer::SerializedRowGroupWriter::append_column).
    pub fn encode(&self, descriptor: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let (dictionary, statistics, bloom_filter) =
            if self.ty.may_hold_bytes() { self.encode_texts()? } else { self.encode_numbers() };

        // Whole bytes take more room than the fewest bits do, but zstd can then compress the frequent keys.
        let key_bytes = (self.values.len().max(2) - 1).ilog2() as usize / 8 + 1;
        let mut data = vec![0; size_of::<u32>()];
        encode_runs(&self.levels, 1, &mut data);
        let level_bytes = (data.len() - size_of::<u32>()) as u32;
        data[..size_of::<u32>()].copy_from_slice(&level_bytes.to_le_bytes());
        data.push(8 * key_bytes as u8);
        encode_runs(&self.keys, 8 * key_bytes, &mut data);

        let compress = |page: &[u8]| zstd::bulk::compress(page, ZSTD_LEVEL).map(Bytes::from);
        let (num_values, num_rows) = (self.values.len() as u32, self.levels.len() as u32);
        let dictionary_page = Page::DictionaryPage {
            buf: compress(&dictionary)?,
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let data_page = Page::DataPage {
            buf: compress(&data)?,
            num_values: num_rows,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut chunk = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut chunk);
        let first = pages.write_page(CompressedPage::new(dictionary_page, dictionary.len()))?;
        let second = pages.write_page(CompressedPage::new(data_page, data.len()))?;
        let chunk = Bytes::from(chunk.into_inner()?);

        let one_page = |page_type, encoding| PageEncodingStats { page_type, encoding, count: 1 };
        let metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_page_encoding_stats(vec![
                one_page(PageType::DICTIONARY_PAGE, Encoding::PLAIN),
                one_page(PageType::DATA_PAGE, Encoding::RLE_DICTIONARY),
            ])
            .set_num_values(num_rows.into())
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size((first.uncompressed_size + second.uncompressed_size) as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(second.offset as i64)
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (chunk.len() as u64, num_rows.into());
        Ok((
            chunk,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter,
                column_index: None,
                offset_index: None,
            },
        ))
    }

    fn null_count(&self) -> Option<u64> {
        Some((self.levels.len() - self.keys.len()) as u64)
    }

    fn encode_numbers(&self) -> (Vec<u8>, Statistics, Option<Sbbf>) {
        let numbers = self.values.iter().filter_map(|value| value.as_word()).map(|word| to_int64(self.ty, word));
        let statistics =
            Statistics::int64(numbers.clone().min(), numbers.clone().max(), None, self.null_count(), false);
        (numbers.flat_map(i64::to_le_bytes).collect(), statistics, None)
    }

    fn encode_texts(&self) -> Result<(Vec<u8>, Statistics, Option<Sbbf>)> {
        let (mut page, mut ranges) = (Vec::new(), Vec::new());
        for &value in &self.values {
            page.extend([0; size_of::<u32>()]);
            let start = page.len();
            match (self.ty, value) {
                (Type::Address, ScalarRef::Inline(word)) => push_ipv4(word as u32, &mut page),
                (Type::String, ScalarRef::Bytes(text)) if str::from_utf8(text).is_ok() => page.extend(text),
                // Other readers refuse a string that is not UTF-8, so such a string is escaped as in printed rows.
                _ => write!(page, "{}", value.display(self.ty))?,
            }
            let length = (page.len() - start) as u32;
            page[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
            ranges.push(start..page.len());
        }
        let texts = || ranges.iter().map(|range| &page[range.clone()]);
        let mut bloom_filter = Sbbf::new_with_ndv_fpp(ranges.len() as u64, BLOOM_FALSE_POSITIVE_RATE)?;
        texts().for_each(|text| bloom_filter.insert(text));
        let bounds = texts().min().zip(texts().max()).filter(|(min, max)| min.len().max(max.len()) <= MAX_BOUND_BYTES);
        let (min, max) = bounds.map(|(min, max)| (min.to_vec().into(), max.to_vec().into())).unzip();
        Ok((page, Statistics::byte_array(min, max, None, self.null_count(), false), Some(bloom_filter)))
    }
}

/// Returns the number that stands for an integer or a timestamp in a file.
pub fn to_int64(ty: Type, word: i64) -> i64 {
    if ty == Type::Timestamp { word.div_euclid(1000) } else { word }
}

/// Appends a dotted quad. `Display` is several times slower.
fn push_ipv4(address: u32, out: &mut Vec<u8>) {
    for octet in address.to_be_bytes() {
        let digits = [b'0' + octet / 100, b'0' + octet / 10 % 10, b'0' + octet % 10, b'.'];
        out.extend(&digits[usize::from(octet < 100) + usize::from(octet < 10)..]);
    }
    out.pop();
}

/// Appends values in Parquet's hybrid of runs and bit-packed groups of eight. `bits` is 1, or a multiple of 8.
fn encode_runs(values: &[u32], bits: usize, out: &mut Vec<u8>) {
    let (mut literal_start, mut position) = (0, 0);
    while position < values.len() {
        let run = values[position..].iter().take_while(|&&value| value == values[position]).count();
        if run < MIN_RUN {
            position += 8;
            continue;
        }
        pack_groups(&values[literal_start..position], bits, out);
        push_varint(run << 1, out);
        out.extend(&values[position].to_le_bytes()[..bits.div_ceil(8)]);
        position += run;
        literal_start = position;
    }
    pack_groups(&values[literal_start..], bits, out);
}

/// Appends values as groups of eight. Only the last group of a page may be incomplete, and it is padded with zeros.
fn pack_groups(values: &[u32], bits: usize, out: &mut Vec<u8>) {
    if values.is_empty() {
        return;
    }
    let groups = values.len().div_ceil(8);
    push_varint(groups << 1 | 1, out);
    let end = out.len() + groups * bits;
    match bits {
        1 => out.extend(values.chunks(8).map(|group| group.iter().rev().fold(0, |byte, &bit| byte << 1 | bit as u8))),
        8 => out.extend(values.iter().map(|&value| value as u8)),
        16 => out.extend(values.iter().flat_map(|&value| (value as u16).to_le_bytes())),
        _ => values.iter().for_each(|value| out.extend(&value.to_le_bytes()[..bits / 8])),
    }
    out.resize(end, 0);
}

fn push_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
