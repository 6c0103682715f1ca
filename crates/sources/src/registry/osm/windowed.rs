//! Parses several windows (bounding boxes) of a regional extract in one pass, with only one in memory.
//!
//! The first phase distributes each block's elements to their windows in a temporary file. The second
//! assembles each window, with the same result as if it had been parsed alone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, MeshCode, Point};

use super::elements::{ElementGeometry, Elements, assemble_records, find_by_id};
use super::pbf;
use super::window::WindowFilter;
use crate::parse::ParseResult;

/// The number of nodes that are read back together to look up one position.
const NODES_PER_PAGE: usize = 256;

/// The elements of one block that belong to one window.
#[derive(Clone)]
struct SpilledBlock {
    nodes: ByteSpan,
    /// A JSON pair of the ways and the tagged elements.
    ways_and_tagged: ByteSpan,
}

/// Calls `visit` with the index and the result of each of `windows`.
pub fn read_windows(
    file: &FileEntry,
    windows: &[Bounds],
    mut visit: impl FnMut(usize, ParseResult) -> Result<()>,
) -> Result<()> {
    let mut spill = SpillFile::new()?;
    let (blocks_by_window, shared) = distribute_elements(file, windows, &mut spill)?;
    for (index, (&window, blocks)) in windows.iter().zip(blocks_by_window).enumerate() {
        let elements = load_window(window, &blocks, &shared, &mut spill)?;
        visit(index, assemble_records(file, elements, Some(window)))?;
    }
    Ok(())
}

/// Writes each node and way to `spill` for every window that is near it. Returns the spilled blocks of
/// each window, and what all windows share: the timestamps and the relations, which are few and cannot
/// be located without their ways.
fn distribute_elements(
    file: &FileEntry,
    windows: &[Bounds],
    spill: &mut SpillFile,
) -> Result<(Vec<Vec<SpilledBlock>>, Elements)> {
    let mut windows_by_mesh = FxHashMap::<_, Vec<_>>::default();
    for (index, &window) in windows.iter().enumerate() {
        for mesh in MeshCode::iter_intersecting(WindowFilter::new(window).bounds) {
            windows_by_mesh.entry(mesh).or_default().push(index);
        }
    }
    let find_windows = |point: Option<Point>| -> &[usize] {
        point
            .and_then(|point| windows_by_mesh.get(&MeshCode::containing(point)))
            .map_or(&[], Vec::as_slice)
    };

    let mut node_index = NodeIndex::default();
    let mut blocks_by_window = vec![Vec::new(); windows.len()];
    let mut shared = Elements::default();
    let mut has_seen_ways = false;
    pbf::for_each_block(file, |block| {
        let Elements { mut nodes, ways, tagged, extracted_at, last_edited_at, .. } = block;
        nodes.retain(|&(_, point)| !find_windows(Some(point)).is_empty());
        ensure!(
            (nodes.is_empty() || !has_seen_ways) && node_index.add_sorted(&nodes, spill)?,
            file.error("the file is not sorted by type and ID; `osmium sort` does that")
        );
        has_seen_ways |= !ways.is_empty();

        let mut by_window = BTreeMap::<usize, Elements>::new();
        for &(id, point) in &nodes {
            for &window in find_windows(Some(point)) {
                by_window.entry(window).or_default().nodes.push((id, point));
            }
        }
        let mut way_starts = FxHashMap::default();
        for (id, node_ids) in ways {
            let start = match node_ids.first() {
                Some(&first) => node_index.find_position(first, spill)?,
                None => None,
            };
            for &window in find_windows(start) {
                by_window.entry(window).or_default().ways.push((id, node_ids.clone()));
            }
            way_starts.insert(id, start);
        }
        for element in tagged {
            let point = match element.geometry {
                ElementGeometry::Node => find_by_id(&nodes, element.id).copied(),
                ElementGeometry::Way => way_starts.get(&element.id).copied().flatten(),
                ElementGeometry::Relation(_) => {
                    shared.tagged.push(element);
                    continue;
                }
            };
            for &window in find_windows(point) {
                by_window.entry(window).or_default().tagged.push(element.clone());
            }
        }
        shared.merge(Elements { extracted_at, last_edited_at, ..Elements::default() });
        for (window, Elements { nodes, ways, tagged, .. }) in by_window {
            blocks_by_window[window].push(SpilledBlock {
                nodes: spill.append(&encode_nodes(&nodes))?,
                ways_and_tagged: spill.append(&serde_json::to_vec(&(ways, tagged))?)?,
            });
        }
        Ok(())
    })?;
    Ok((blocks_by_window, shared))
}

/// Reads back the `blocks` of one window, followed by the `shared` elements.
fn load_window(
    window: Bounds,
    blocks: &[SpilledBlock],
    shared: &Elements,
    spill: &mut SpillFile,
) -> Result<Elements> {
    let mut filter = WindowFilter::new(window);
    let mut elements = Elements::default();
    let mut add_block = |mut block| {
        filter.filter_block(&mut block);
        elements.merge(block);
    };
    for block in blocks {
        let (ways, tagged) = serde_json::from_slice(&spill.read_span(block.ways_and_tagged)?)?;
        let nodes = decode_nodes(&spill.read_span(block.nodes)?);
        add_block(Elements { nodes, ways, tagged, ..Elements::default() });
    }
    add_block(Elements {
        tagged: shared.tagged.clone(),
        extracted_at: shared.extracted_at,
        last_edited_at: shared.last_edited_at,
        ..Elements::default()
    });
    Ok(elements)
}

/// A range of bytes in the [`SpillFile`].
#[derive(Clone, Copy)]
struct ByteSpan {
    offset: u64,
    length: usize,
}

/// An append-only temporary file.
struct SpillFile {
    writer: BufWriter<File>,
    reader: tempfile::NamedTempFile,
    length: u64,
}

impl SpillFile {
    fn new() -> io::Result<Self> {
        let reader = tempfile::NamedTempFile::new()?;
        Ok(Self { writer: BufWriter::with_capacity(1 << 20, reader.reopen()?), reader, length: 0 })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<ByteSpan> {
        let span = ByteSpan { offset: self.length, length: bytes.len() };
        self.writer.write_all(bytes)?;
        self.length += bytes.len() as u64;
        Ok(span)
    }

    fn read_span(&mut self, span: ByteSpan) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; span.length];
        self.writer.flush()?;
        self.reader.seek(SeekFrom::Start(span.offset))?;
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// The position of each node by ID, in pages in the [`SpillFile`].
#[derive(Default)]
struct NodeIndex {
    /// The first ID and the location of each page.
    pages: Vec<(i64, ByteSpan)>,
    last_id: Option<i64>,
    /// The index and the nodes of the page that was read last.
    cached_page: Option<(usize, Vec<(i64, Point)>)>,
}

impl NodeIndex {
    /// Appends `nodes`. Returns false if their IDs do not continue to increase.
    fn add_sorted(&mut self, nodes: &[(i64, Point)], spill: &mut SpillFile) -> io::Result<bool> {
        for page in nodes.chunks(NODES_PER_PAGE) {
            self.pages.push((page[0].0, spill.append(&encode_nodes(page))?));
        }
        Ok(nodes.iter().all(|&(id, _)| self.last_id.replace(id) < Some(id)))
    }

    fn find_position(&mut self, id: i64, spill: &mut SpillFile) -> io::Result<Option<Point>> {
        let next_page = self.pages.partition_point(|&(first_id, _)| first_id <= id);
        let Some(page) = next_page.checked_sub(1) else { return Ok(None) };
        if self.cached_page.as_ref().is_none_or(|(cached, _)| *cached != page) {
            self.cached_page = Some((page, decode_nodes(&spill.read_span(self.pages[page].1)?)));
        }
        Ok(self.cached_page.as_ref().and_then(|(_, nodes)| find_by_id(nodes, id).copied()))
    }
}

/// Packs each node into 16 bytes: its ID in the high half, then x and y.
fn encode_nodes(nodes: &[(i64, Point)]) -> Vec<u8> {
    nodes
        .iter()
        .flat_map(|&(id, Point { x, y })| {
            (i128::from(id) << 64 | i128::from(x as u32) << 32 | i128::from(y as u32)).to_le_bytes()
        })
        .collect()
}

fn decode_nodes(bytes: &[u8]) -> Vec<(i64, Point)> {
    let words = bytes.as_chunks().0.iter().map(|&word| i128::from_le_bytes(word));
    words
        .map(|word| ((word >> 64) as i64, Point { x: (word >> 32) as i32, y: word as i32 }))
        .collect()
}
