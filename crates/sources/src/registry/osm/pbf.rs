//! Decodes OpenStreetMap's PBF format, with its blocks in parallel.

use std::io::{self, BufRead, Read};

use anyhow::{Result, bail};
use jiff::Timestamp;
use osmpbf::{Blob, BlobDecode, BlobReader, Element, PrimitiveBlock, RelMemberType};
use rayon::prelude::*;
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, Point};

use super::elements::{ElementGeometry, Elements, is_ring_role};
use super::tags::{Tags, VENUE_KEYS};
use super::window::WindowFilter;

const SUPPORTED_FEATURES: [&str; 2] = ["OsmSchema-V0.6", "DenseNodes"];
/// The number of blocks that are read sequentially and then decoded in parallel.
const BLOCK_BATCH_SIZE: usize = 64;

/// Decodes `file`. With a `window`, only the elements near it are kept.
pub fn read(file: &FileEntry, window: Option<Bounds>) -> Result<Elements> {
    let mut filter = window.map(WindowFilter::new);
    let mut elements = Elements::default();
    for_each_block(file, |mut block| {
        if let Some(filter) = &mut filter {
            filter.filter_block(&mut block);
        }
        elements.merge(block);
        Ok(())
    })?;
    Ok(elements)
}

/// Calls `visit` with each decoded block, in file order.
pub fn for_each_block(
    file: &FileEntry,
    mut visit: impl FnMut(Elements) -> Result<()>,
) -> Result<()> {
    let mut reader = file.open()?;
    let mut batch = Vec::new();
    let mut block_number = 0;
    let to_input_error = |block_number, cause: &dyn std::fmt::Display| {
        file.error(cause).with_location(format_args!("block {block_number}"))
    };
    loop {
        let is_at_end = reader.fill_buf().map_err(|error| file.error(error))?.is_empty();
        if is_at_end || batch.len() == BLOCK_BATCH_SIZE {
            let decoded = batch.par_drain(..).map(|(number, blob)| {
                decode_blob(&blob).map_err(|error| to_input_error(number, &error))
            });
            decoded.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(&mut visit)?;
        }
        if is_at_end {
            return Ok(());
        }
        block_number += 1;
        let mut tracker = EofTrackingReader { inner: &mut reader, reached_eof: false };
        let blob = BlobReader::new(&mut tracker).next();
        match blob {
            Some(Ok(blob)) if !tracker.reached_eof => batch.push((block_number, blob)),
            Some(Err(error)) if !tracker.reached_eof => {
                bail!(to_input_error(block_number, &format!("the file is damaged ({error})")))
            }
            _ => bail!(to_input_error(block_number, &"the file is truncated")),
        }
    }
}

/// Records a read at the end of the file, since `osmpbf` can mistake a truncated block for a clean end.
struct EofTrackingReader<R> {
    inner: R,
    reached_eof: bool,
}

impl<R: Read> Read for EofTrackingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.reached_eof |= count == 0 && !buffer.is_empty();
        Ok(count)
    }
}

fn decode_blob(blob: &Blob) -> Result<Elements> {
    match blob.decode()? {
        BlobDecode::OsmData(block) => Ok(extract_elements(&block)),
        BlobDecode::OsmHeader(header) => {
            if let Some(feature) = header
                .required_features()
                .iter()
                .find(|name| !SUPPORTED_FEATURES.contains(&name.as_str()))
            {
                bail!("the file needs the feature {feature}, which tochi does not read");
            }
            let seconds_since_epoch =
                header.osmosis_replication_timestamp().filter(|&seconds| seconds > 0);
            Ok(Elements {
                bounds: header.bbox().and_then(|bbox| {
                    Some(Bounds::from_points([
                        Point::from_degrees(bbox.left, bbox.bottom)?,
                        Point::from_degrees(bbox.right, bbox.top)?,
                    ]))
                }),
                extracted_at: seconds_since_epoch.map(Timestamp::from_second).transpose()?,
                ..Elements::default()
            })
        }
        BlobDecode::Unknown(_) => Ok(Elements::default()),
    }
}

/// Copies `tags` only if one of the keys can make a building or a venue, which few elements have.
fn copy_if_relevant<'a>(tags: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Tags {
    if tags.clone().any(|(key, _)| key == "building" || VENUE_KEYS.contains(&key)) {
        tags.collect()
    } else {
        Tags::default()
    }
}

fn extract_elements(block: &PrimitiveBlock) -> Elements {
    let mut elements = Elements::default();
    let mut last_edit_millis = None;
    for element in block.elements() {
        let edit_millis = match element {
            Element::DenseNode(node) => {
                elements
                    .nodes
                    .push((node.id(), Point { x: node.decimicro_lon(), y: node.decimicro_lat() }));
                elements.add_if_relevant(node.id(), copy_if_relevant(node.tags()), || {
                    ElementGeometry::Node
                });
                node.info().map(osmpbf::DenseNodeInfo::milli_timestamp)
            }
            Element::Node(node) => {
                elements
                    .nodes
                    .push((node.id(), Point { x: node.decimicro_lon(), y: node.decimicro_lat() }));
                elements.add_if_relevant(node.id(), copy_if_relevant(node.tags()), || {
                    ElementGeometry::Node
                });
                node.info().milli_timestamp()
            }
            Element::Way(way) => {
                elements.ways.push((way.id(), way.refs().collect()));
                elements.add_if_relevant(way.id(), copy_if_relevant(way.tags()), || {
                    ElementGeometry::Way
                });
                way.info().milli_timestamp()
            }
            Element::Relation(relation) => {
                elements.add_if_relevant(relation.id(), copy_if_relevant(relation.tags()), || {
                    let ways = relation
                        .members()
                        .filter(|member| member.member_type == RelMemberType::Way);
                    ElementGeometry::Relation(
                        ways.filter(|way| way.role().is_ok_and(is_ring_role))
                            .map(|way| way.member_id)
                            .collect(),
                    )
                });
                relation.info().milli_timestamp()
            }
        };
        last_edit_millis = last_edit_millis.max(edit_millis);
    }
    let last_edited_at = last_edit_millis
        .filter(|&millis| millis > 0)
        .and_then(|millis| Timestamp::from_millisecond(millis).ok());
    Elements { last_edited_at, ..elements }
}
