//! An external sort of [records](super::record) along the Hilbert curve. The output is divided into
//! blocks with bounding boxes, and is the same whether or not the sort spilled to disk.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;

use anyhow::{Context, Result};
use positioned_io::ReadAt;
use rayon::prelude::*;

use super::record::{RecordHeader, Records, TypicalLength, union};

const BLOCK_BYTES: u64 = 16 << 10;
/// The size of one entry of `RecordSorter::index`.
const INDEX_ENTRY_BYTES: usize = size_of::<(u64, u32, u32)>();
const WRITE_BUFFER_BYTES: usize = 1 << 20;
/// The read buffer of each sorted run during the merge.
const RUN_BUFFER_BYTES: usize = 128 << 10;
/// Records may take the memory budget divided by this. Sorting copies them once, and drawing needs
/// the rest.
const BUDGET_DIVISOR: u64 = 4;

/// About 16 KiB of consecutive records, which is the unit of spatial lookup.
pub(super) struct Block {
    /// West, north, east and south, in world units.
    pub bounds: [u32; 4],
    /// The block's byte range in the sorted records.
    pub bytes: Range<u64>,
    /// The sums of width plus height, and of area, over the records' bounds. They estimate how many
    /// tiles the records cover at any zoom.
    pub length_sum: f64,
    pub area_sum: f64,
}

/// Sorted records, in memory or in a temporary file.
pub(super) struct SortedRecords {
    blocks: Vec<Block>,
    data: Data,
    /// The typical distance between consecutive features.
    pub gaps: TypicalLength,
}

enum Data {
    Memory(Vec<u8>),
    Disk(File),
}

impl SortedRecords {
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.bytes.end)
    }

    /// Returns the records of `block`, using `buffer` if they are on disk.
    pub fn read<'a>(&'a self, block: u32, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let Range { start, end } = self.blocks[block as usize].bytes;
        match &self.data {
            Data::Memory(bytes) => Ok(&bytes[start as usize..end as usize]),
            Data::Disk(file) => {
                buffer.resize((end - start) as usize, 0);
                file.read_exact_at(start, buffer).with_context(describe_temp_dir_error)?;
                Ok(buffer)
            }
        }
    }
}

fn describe_temp_dir_error() -> String {
    format!("{}: the temporary directory cannot be used", tempfile::env::temp_dir().display())
}

/// Buffers records, and spills them as sorted runs whenever they exceed the budget.
pub(super) struct RecordSorter {
    budget: u64,
    buffered_bytes: u64,
    batches: Vec<Vec<u8>>,
    /// The sort key, batch and offset of each record. The last two make the sort stable.
    index: Vec<(u64, u32, u32)>,
    runs: Vec<File>,
}

impl RecordSorter {
    pub fn new(memory: u64) -> Self {
        Self {
            budget: memory / BUDGET_DIVISOR,
            buffered_bytes: 0,
            batches: Vec::new(),
            index: Vec::new(),
            runs: Vec::new(),
        }
    }

    /// Returns whether `bytes` of buffered records exceed the budget.
    pub fn would_spill(&self, bytes: u64) -> bool {
        bytes > self.budget
    }

    pub fn add(&mut self, Records { mut bytes, index }: Records) -> Result<()> {
        bytes.shrink_to_fit();
        self.buffered_bytes += (bytes.len() + INDEX_ENTRY_BYTES * index.len()) as u64;
        self.index.extend(
            index
                .into_iter()
                .map(|(sort_key, offset)| (sort_key, self.batches.len() as u32, offset)),
        );
        self.batches.push(bytes);
        if self.would_spill(self.buffered_bytes) {
            self.spill().with_context(describe_temp_dir_error)
        } else {
            Ok(())
        }
    }

    /// Calls `visit` with each buffered record in sorted order, and empties the buffer.
    fn drain(&mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.index.par_sort_unstable();
        for (_, batch, offset) in self.index.drain(..) {
            let record = &self.batches[batch as usize][offset as usize..];
            visit(&record[..RecordHeader::read(record).length as usize])?;
        }
        self.batches.clear();
        self.buffered_bytes = 0;
        Ok(())
    }

    /// Writes the buffered records to a temporary file, as one sorted run.
    fn spill(&mut self) -> Result<()> {
        let mut run = BufWriter::with_capacity(WRITE_BUFFER_BYTES, tempfile::tempfile()?);
        self.drain(|record| Ok(run.write_all(record)?))?;
        self.runs.push(run.into_inner()?);
        Ok(())
    }

    pub fn finish(mut self) -> Result<SortedRecords> {
        let mut indexer = BlockIndexer::default();
        let data = if self.runs.is_empty() {
            let mut bytes = Vec::with_capacity(self.buffered_bytes as usize);
            self.drain(|record| indexer.add(record, &mut bytes))?;
            Data::Memory(bytes)
        } else {
            Data::Disk(self.merge(&mut indexer).with_context(describe_temp_dir_error)?)
        };
        Ok(SortedRecords { blocks: indexer.blocks, data, gaps: indexer.gaps })
    }

    /// Merges all runs into one temporary file, and passes each record to `indexer`.
    fn merge(mut self, indexer: &mut BlockIndexer) -> Result<File> {
        /// Reads the next record of a run, and returns its sort key.
        fn advance((run, record): &mut (BufReader<File>, Vec<u8>)) -> Result<Option<u64>> {
            record.resize(RecordHeader::BYTES, 0);
            if std::io::BufRead::fill_buf(run)?.is_empty() {
                return Ok(None);
            }
            run.read_exact(record)?;
            let header = RecordHeader::read(record);
            record.resize(header.length as usize, 0);
            run.read_exact(&mut record[RecordHeader::BYTES..])?;
            Ok(Some(header.sort_key()))
        }

        self.spill()?;
        let mut runs = Vec::new();
        let mut heap = BinaryHeap::new();
        for (run_index, mut file) in self.runs.into_iter().enumerate() {
            file.rewind()?;
            runs.push((BufReader::with_capacity(RUN_BUFFER_BYTES, file), Vec::new()));
            heap.extend(
                advance(&mut runs[run_index])?.map(|sort_key| Reverse((sort_key, run_index))),
            );
        }
        let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, tempfile::tempfile()?);
        while let Some(Reverse((_, run_index))) = heap.pop() {
            indexer.add(&runs[run_index].1, &mut out)?;
            heap.extend(
                advance(&mut runs[run_index])?.map(|sort_key| Reverse((sort_key, run_index))),
            );
        }
        Ok(out.into_inner()?)
    }
}

/// Groups sorted records into blocks as they are written.
#[derive(Default)]
struct BlockIndexer {
    blocks: Vec<Block>,
    gaps: TypicalLength,
    /// The center of the previous record.
    last: Option<[u32; 2]>,
}

impl BlockIndexer {
    fn add(&mut self, record: &[u8], out: &mut impl Write) -> Result<()> {
        let header = RecordHeader::read(record);
        if let Some(last) = self.last.replace(header.center()) {
            self.gaps.add(last, header.center());
        }
        let end = self.blocks.last().map_or(0, |block| block.bytes.end);
        let length = u64::from(header.length);
        if self.blocks.last().is_none_or(|block| end - block.bytes.start + length > BLOCK_BYTES) {
            self.blocks.push(Block {
                bounds: header.bounds,
                bytes: end..end,
                length_sum: 0.0,
                area_sum: 0.0,
            });
        }
        if let Some(block) = self.blocks.last_mut() {
            let [west, north, east, south] = header.bounds.map(f64::from);
            block.bounds = union(block.bounds, header.bounds);
            block.bytes.end += length;
            if header.kind != crate::mvt::GeometryType::Point {
                block.length_sum += east - west + south - north;
                block.area_sum += (east - west) * (south - north);
            }
        }
        Ok(out.write_all(record)?)
    }
}
