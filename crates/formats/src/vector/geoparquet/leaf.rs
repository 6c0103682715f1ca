//! Reads batches of a leaf column, as Parquet stores it: non-null values, and the levels that place them.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, FixedLenByteArray, Int96};
use parquet::errors::{ParquetError, Result};

/// A value in one of Parquet's physical types.
#[derive(Clone, Copy)]
pub(super) enum PhysicalValue<'a> {
    Bool(bool),
    Int32(i32),
    Int64(i64),
    Int96(Int96),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

#[derive(Default)]
enum LeafValues {
    /// The column is not read.
    #[default]
    None,
    Bool(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int96(Vec<Int96>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Bytes(Vec<ByteArray>),
    FixedBytes(Vec<FixedLenByteArray>),
}

/// Consecutive rows of one leaf column. A list of levels is empty if the column's maximum level is 0.
#[derive(Default)]
pub(super) struct LeafBatch {
    definition_levels: Vec<i16>,
    repetition_levels: Vec<i16>,
    values: LeafValues,
}

impl LeafBatch {
    /// Reads the next `row_count` rows of `reader`.
    pub(super) fn read(reader: &mut ColumnReader, row_count: usize) -> Result<Self> {
        use ColumnReader as Reader;
        use LeafValues as Values;
        let mut batch = Self::default();
        batch.values = match reader {
            Reader::BoolColumnReader(reader) => Values::Bool(batch.read_rows(reader, row_count)?),
            Reader::Int32ColumnReader(reader) => Values::Int32(batch.read_rows(reader, row_count)?),
            Reader::Int64ColumnReader(reader) => Values::Int64(batch.read_rows(reader, row_count)?),
            Reader::Int96ColumnReader(reader) => Values::Int96(batch.read_rows(reader, row_count)?),
            Reader::FloatColumnReader(reader) => Values::Float(batch.read_rows(reader, row_count)?),
            Reader::DoubleColumnReader(reader) => {
                Values::Double(batch.read_rows(reader, row_count)?)
            }
            Reader::ByteArrayColumnReader(reader) => {
                Values::Bytes(batch.read_rows(reader, row_count)?)
            }
            Reader::FixedLenByteArrayColumnReader(reader) => {
                Values::FixedBytes(batch.read_rows(reader, row_count)?)
            }
        };
        Ok(batch)
    }

    /// Stores the levels of the next `row_count` rows, and returns their values.
    fn read_rows<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        row_count: usize,
    ) -> Result<Vec<T::T>> {
        let mut values = Vec::with_capacity(row_count);
        let (actual_count, ..) = reader.read_records(
            row_count,
            Some(&mut self.definition_levels),
            Some(&mut self.repetition_levels),
            &mut values,
        )?;
        if actual_count == row_count {
            Ok(values)
        } else {
            Err(ParquetError::EOF("a column has fewer rows than its row group".into()))
        }
    }

    pub(super) fn create_cursor(&self) -> LeafCursor<'_> {
        LeafCursor { batch: self, level_index: 0, value_index: 0 }
    }
}

/// A position in a [`LeafBatch`].
pub(super) struct LeafCursor<'a> {
    batch: &'a LeafBatch,
    level_index: usize,
    value_index: usize,
}

impl<'a> LeafCursor<'a> {
    /// Returns how many of the leaf's optional or repeated ancestors are present, itself included.
    pub(super) fn definition_level(&self) -> i16 {
        self.batch.definition_levels.get(self.level_index).copied().unwrap_or(0)
    }

    /// Returns the depth of the list that the position continues, or 0 at the start of a row.
    pub(super) fn repetition_level(&self) -> i16 {
        self.batch.repetition_levels.get(self.level_index).copied().unwrap_or(0)
    }

    /// Advances past a null or an empty list, which has levels but no value.
    pub(super) fn skip_level(&mut self) {
        self.level_index += 1;
    }

    /// Returns the value at the position and advances, or returns `None` at the end of the batch.
    pub(super) fn read_value(&mut self) -> Option<PhysicalValue<'a>> {
        let index = self.value_index;
        self.level_index += 1;
        self.value_index += 1;
        Some(match &self.batch.values {
            LeafValues::None => return None,
            LeafValues::Bool(values) => PhysicalValue::Bool(*values.get(index)?),
            LeafValues::Int32(values) => PhysicalValue::Int32(*values.get(index)?),
            LeafValues::Int64(values) => PhysicalValue::Int64(*values.get(index)?),
            LeafValues::Int96(values) => PhysicalValue::Int96(*values.get(index)?),
            LeafValues::Float(values) => PhysicalValue::Float(*values.get(index)?),
            LeafValues::Double(values) => PhysicalValue::Double(*values.get(index)?),
            LeafValues::Bytes(values) => PhysicalValue::Bytes(values.get(index)?.data()),
            LeafValues::FixedBytes(values) => PhysicalValue::Bytes(values.get(index)?.data()),
        })
    }
}
