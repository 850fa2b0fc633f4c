//! Answers questions about a row group from its statistics and Bloom filters, without reading its values.

use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::statistics::Statistics;
use twox_hash::XxHash64;

use super::reader::{FileColumn, Meaning, ParquetFile};

/// A split-block Bloom filter keeps all the bits of a value in one block of this size.
const BLOOM_BLOCK_BYTES: u64 = 32;

impl ParquetFile {
    fn chunk(&self, row_group: usize, column: &FileColumn) -> Option<&ColumnChunkMetaData> {
        self.metadata.row_group(row_group).columns().get(column.index)
    }

    pub fn null_count(&self, row_group: usize, column: &FileColumn) -> Option<u64> {
        self.chunk(row_group, column)?.statistics()?.null_count_opt()
    }

    /// Returns the lowest and the highest value of a column of integers or timestamps, if the file records them.
    pub fn word_bounds(&self, row_group: usize, column: &FileColumn) -> Option<[i64; 2]> {
        let [low, high] = match self.chunk(row_group, column)?.statistics()? {
            Statistics::Int32(values) => [*values.min_opt()?, *values.max_opt()?].map(i64::from),
            Statistics::Int64(values) => [*values.min_opt()?, *values.max_opt()?],
            _ => return None,
        };
        match column.meaning {
            Meaning::Plain => Some([low, high]),
            Meaning::Unsigned if low >= 0 && high >= low => Some([low, high]),
            Meaning::Time(unit_ns) => Some([low.checked_mul(unit_ns)?, high.checked_mul(unit_ns)?]),
            _ => None,
        }
    }

    /// Returns a lower and an upper bound for a column of text, if the file records them.
    pub fn text_bounds(&self, row_group: usize, column: &FileColumn) -> Option<[&[u8]; 2]> {
        match self.chunk(row_group, column)?.statistics()? {
            // Old writers compared bytes as signed numbers.
            values @ Statistics::ByteArray(_)
                if column.meaning == Meaning::Plain && !values.is_min_max_deprecated() =>
            {
                Some([values.min_bytes_opt()?, values.max_bytes_opt()?])
            }
            _ => None,
        }
    }

    /// Returns false if the Bloom filter of a column of text proves that the row group does not have this text.
    ///
    /// The `parquet` crate would read the whole filter, which takes a tenth of a flow log. One block is enough.
    pub fn may_contain(&self, row_group: usize, column: &FileColumn, text: &[u8]) -> bool {
        let read_block = || {
            let chunk = self.chunk(row_group, column).filter(|_| column.meaning == Meaning::Plain)?;
            let length = u64::try_from(chunk.bloom_filter_length()?).ok()?;
            // The bits take a power of two of bytes, and follow a header that is shorter than a block.
            let bit_bytes = 1 << length.checked_ilog2()?;
            if bit_bytes < BLOOM_BLOCK_BYTES || length - bit_bytes >= BLOOM_BLOCK_BYTES {
                return None;
            }
            let block = ((XxHash64::oneshot(0, text) >> 32) * (bit_bytes / BLOOM_BLOCK_BYTES)) >> 32;
            let start = u64::try_from(chunk.bloom_filter_offset()?).ok()? + length - bit_bytes;
            self.contents.get_bytes(start + block * BLOOM_BLOCK_BYTES, BLOOM_BLOCK_BYTES as usize).ok()
        };
        read_block().is_none_or(|block| Sbbf::new(&block).check(text))
    }
}
