//! Reads the stored objects of a [`Partition`], which has a part of one layer's features or cells.

use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use tochi_formats::{Feature, FeatureSource, FileEntry};
use tochi_geo::Municipality;
use tochi_model::layer::{AREA_CODE, MergeInputs, Partition, RasterLayout};
use tochi_store::Objects;
use tochi_tiles::grid::{Category, Raster};

/// Returns the municipality or prefecture in the [`AREA_CODE`] property of `feature`.
pub fn get_area_code(feature: &Feature) -> Option<Municipality> {
    feature.get_text(AREA_CODE)?.parse().ok()
}

/// The methods of a [`Partition`] that need the object store.
pub trait PartitionExt {
    /// Loads what a merged partition was built from. Any other partition gives `None`.
    fn load_merge_inputs(&self, objects: &Objects) -> Result<Option<MergeInputs>>;

    /// Returns what each file contributes: the inputs of a merged partition, or else the partition.
    fn load_inputs(&self, objects: &Objects) -> Result<Vec<Partition>>;

    /// Returns the features under the name `layer`. The object is opened when they are first read.
    fn open_features<'a>(&self, objects: &'a Objects, layer: &str) -> FeatureSource<'a>;

    /// Loads the cells of a grid partition, whose values refer to the codes of the returned layout.
    fn load_cells(&self, objects: &Objects) -> Result<(&RasterLayout, Vec<u8>)>;

    /// Loads the cells of a grid partition, with values that refer to `categories`. These can differ
    /// from the codes of the recipe that wrote the partition.
    fn load_raster(&self, objects: &Objects, categories: &[Category]) -> Result<Raster>;
}

impl PartitionExt for Partition {
    fn load_merge_inputs(&self, objects: &Objects) -> Result<Option<MergeInputs>> {
        let Some(key) = self.merge_inputs_key() else { return Ok(None) };
        let reader = BufReader::new(objects.open(key)?);
        serde_json::from_reader(reader).map(Some).with_context(|| format!("{key} is damaged"))
    }

    fn load_inputs(&self, objects: &Objects) -> Result<Vec<Partition>> {
        Ok(self
            .load_merge_inputs(objects)?
            .map_or_else(|| vec![self.clone()], |merged| merged.inputs))
    }

    fn open_features<'a>(&self, objects: &'a Objects, layer: &str) -> FeatureSource<'a> {
        let object_key = self.object.clone();
        let size_bytes = self.bytes;
        FeatureSource::lazy(layer, format!("partition {}", self.key), size_bytes, move || {
            let file = objects.open(&object_key)?;
            let is_gzipped = false;
            let entry = FileEntry::from_file(&object_key, size_bytes, file, is_gzipped)?;
            Ok(tochi_formats::read_flatgeobuf("", entry))
        })
    }

    fn load_cells(&self, objects: &Objects) -> Result<(&RasterLayout, Vec<u8>)> {
        let layout = self
            .raster
            .as_ref()
            .with_context(|| format!("partition {} is not a grid", self.key))?;
        let format_error = || format!("the partition {} is damaged", self.object);
        let header = RasterLayout::format_pgm_header(layout.size);
        let expected_length = header.len() + layout.size.cells_per_side().pow(2);
        let mut image = Vec::with_capacity(expected_length);
        GzDecoder::new(objects.open(&self.object)?)
            .read_to_end(&mut image)
            .with_context(format_error)?;
        ensure!(
            image.starts_with(header.as_bytes()) && image.len() == expected_length,
            format_error()
        );
        image.drain(..header.len());
        Ok((layout, image))
    }

    fn load_raster(&self, objects: &Objects, categories: &[Category]) -> Result<Raster> {
        let (RasterLayout { size, codes, .. }, mut cells) = self.load_cells(objects)?;
        if !categories.iter().map(|category| &category.code).eq(codes) {
            // This table maps each stored cell value to its new value. In both, 0 means no data.
            let mut new_values = [0; 256];
            for (new_value, code) in new_values[1..].iter_mut().zip(codes) {
                let index =
                    categories.iter().position(|category| category.code == *code).with_context(
                        || format!("the recipe no longer has the code {code} of mesh {}", self.key),
                    )?;
                *new_value = 1 + index as u8;
            }
            for cell in &mut cells {
                *cell = new_values[usize::from(*cell)];
            }
        }
        Ok(Raster { size: *size, cells })
    }
}
