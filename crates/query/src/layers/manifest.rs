//! The manifest of a release (an immutable version of a layer), which lists its configuration, its
//! [`Partition`]s and its tile archive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tochi_formats::FeatureSource;
use tochi_geo::{Datum, Region};
use tochi_model::Edition;
use tochi_model::layer::{
    BUILDINGS, BuiltInLayer, Drawing, FieldLabel, LayerMetadata, Partition, PartitionKey,
    RasterLayout, ReportSection, format_edition_name,
};
use tochi_store::Objects;
use tochi_tiles::archive::{ArchiveDescription, ArchiveSummary};
use tochi_tiles::grid::{Category, Grid, Raster};

use super::cells::rasterize_cells;
use super::partition::PartitionExt;

/// The configuration from which the tiles of one edition of a layer are built.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LayerSpec {
    pub layer: String,
    /// The edition, which is undated for a layer that keeps only the newest data.
    pub edition: Edition,
    pub about: LayerMetadata,
    /// The minimum and the maximum zoom level.
    pub zooms: [u8; 2],
    pub drawing: Drawing,
    /// The categories of a grid, sorted by code.
    pub categories: Vec<Category>,
    /// The properties that the layer's recipe (its TOML import configuration) gives each feature.
    pub fields: Vec<FieldLabel>,
    /// The text of the recipe when the release was built.
    pub recipe: String,
    /// The version of the code that built the release.
    #[serde(rename = "builder")]
    pub builder_version: u32,
}

/// Describes an immutable release of one edition of a layer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(flatten)]
    pub spec: LayerSpec,
    /// The partitions, sorted by key.
    pub partitions: Vec<Partition>,
    /// The object key of the PMTiles archive, or `None` if no feature has a position.
    pub archive: Option<String>,
    pub summary: ArchiveSummary,
}

/// Summarizes the partitions of a release that have the same kind, edition and terms.
#[derive(Debug, Default, Serialize)]
pub struct Coverage {
    pub kind: Option<String>,
    /// The edition of the partitions' files.
    pub edition: Option<Edition>,
    pub terms: String,
    /// The regions whose data is complete, so that the absence of a feature is meaningful.
    pub areas: BTreeSet<Region>,
    /// The regions that have data, but for which files may be missing.
    pub partial_areas: BTreeSet<Region>,
    pub records: u64,
    /// The number of records that have no position.
    pub unplaced: u64,
}

/// Returns the metadata of the PMTiles archive of one edition of a layer.
pub fn describe_archive(metadata: &LayerMetadata, edition: &Edition) -> ArchiveDescription {
    ArchiveDescription {
        name: format!("{} {}", metadata.title, edition.as_str()).trim_end().to_owned(),
        description: metadata.caveat.clone(),
        // Maps render the attribution as HTML. Archives contain this text, so the escapes must not
        // change. `quick_xml::escape::minimal_escape` would also escape CR and `]]>`.
        attribution: metadata.attribution().replace('&', "&amp;").replace('<', "&lt;"),
    }
}

impl LayerSpec {
    /// Returns the [name](format_edition_name) of this edition of the layer.
    pub fn name(&self) -> String {
        format_edition_name(&self.layer, &self.edition)
    }

    /// Returns the built-in layer of this release, or `None` for `buildings` and for a user's layer,
    /// which can have the name of a built-in one.
    pub fn find_built_in(&self) -> Option<&'static BuiltInLayer> {
        BuiltInLayer::from_recipe(&self.layer, &self.recipe)
    }

    /// Returns the section of a site report that shows the layer.
    pub fn get_report_section(&self) -> ReportSection {
        match self.find_built_in() {
            Some(layer) => layer.placement.section,
            None if self.layer == BUILDINGS => ReportSection::Hidden,
            None => ReportSection::Others,
        }
    }

    /// Returns whether the tiles are drawn from rasters, and not from individual features.
    pub fn is_drawn_as_grid(&self) -> bool {
        matches!(self.drawing, Drawing::Grid | Drawing::Cells)
    }

    /// Loads `partition` as a raster whose values refer to this spec's categories.
    pub fn load_raster(
        &self,
        objects: &Objects,
        partition: &Partition,
    ) -> Result<(RasterLayout, Raster)> {
        let codes = self.categories.iter().map(|category| category.code.clone()).collect();
        if let Some(stored_layout) = &partition.raster {
            let raster = partition.load_raster(objects, &self.categories)?;
            return Ok((RasterLayout { codes, ..*stored_layout }, raster));
        }
        let raster =
            rasterize_cells(&partition.open_features(objects, &self.layer), &self.categories)?;
        let mesh = PartitionKey::new(&partition.key).first_mesh()?;
        Ok((RasterLayout { mesh, size: raster.size, datum: Datum::Jgd, codes }, raster))
    }

    /// Loads `partitions` in parallel as one grid. Fails if there are none.
    pub fn load_grid(&self, objects: &Objects, partitions: &[&Partition]) -> Result<Grid> {
        let rasters = partitions
            .par_iter()
            .map(|partition| self.load_raster(objects, partition))
            .collect::<Result<Vec<_>>>()?;
        let &(RasterLayout { size, datum, .. }, _) = rasters
            .first()
            .with_context(|| format!("the grid {} has no partition", self.name()))?;
        let rasters = rasters.into_iter().map(|(layout, raster)| (layout.mesh, raster)).collect();
        Ok(Grid { size, datum, categories: self.categories.clone(), rasters })
    }
}

impl Manifest {
    /// Returns the [name](format_edition_name) of the release's edition of its layer.
    pub fn name(&self) -> String {
        self.spec.name()
    }

    /// Returns the object key of the PMTiles archive. Fails if the release has none.
    pub fn archive(&self) -> Result<&str> {
        self.archive.as_deref().with_context(|| {
            format!("{} has no tiles, since none of its rows has a position yet", self.name())
        })
    }

    /// Returns the layer's attribution and caveat, followed by any other terms of its partitions.
    pub fn notice(&self) -> String {
        self.spec.about.notice() + &self.format_other_terms()
    }

    /// Lists the partitions whose terms differ from the layer's licence. Each entry starts with a newline.
    pub fn format_other_terms(&self) -> String {
        let mut keys_by_terms = BTreeMap::<_, Vec<_>>::new();
        for partition in &self.partitions {
            if partition.terms != self.spec.about.licence {
                keys_by_terms.entry(&partition.terms).or_default().push(&*partition.key);
            }
        }
        let lines = keys_by_terms
            .into_iter()
            .map(|(terms, keys)| format!("\nTerms of {}: {terms}", keys.join(", ")));
        lines.collect()
    }

    /// Groups the partitions by kind, edition and terms, and returns the regions that each group covers.
    pub fn compute_coverage(&self) -> Vec<Coverage> {
        self.compute_coverage_with(&[])
    }

    /// Like [`Self::compute_coverage`]. An entry of `member_editions` overrides the edition of the
    /// partition at its index.
    pub fn compute_coverage_with(&self, member_editions: &[Option<Edition>]) -> Vec<Coverage> {
        let mut partitions_by_region = BTreeMap::<_, Vec<_>>::new();
        for partition in &self.partitions {
            for region in &partition.coverage {
                partitions_by_region.entry(region).or_default().push(partition);
            }
        }
        let mut groups = BTreeMap::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            let citation = partition.citation();
            let member_edition = member_editions.get(index).and_then(Option::as_ref);
            let edition = member_edition.or(citation.map(|citation| &citation.edition));
            let edition = edition.cloned().filter(Edition::is_dated);
            // A merged partition has no single kind: it lists those that its rows happen to have.
            let kind = if citation.is_some() { partition.kinds.first().cloned() } else { None };
            // A supplement alone covers no region, and is grouped separately from the main files.
            let regions = if self.spec.about.is_supplement(partition) {
                &BTreeSet::new()
            } else {
                &partition.coverage
            };
            let group_key = (kind.clone(), edition.clone(), &partition.terms, regions.is_empty());
            let coverage = groups.entry(group_key).or_insert_with(|| Coverage {
                kind,
                edition,
                terms: partition.terms.clone(),
                ..Coverage::default()
            });
            for region in regions {
                if self.is_complete(&partitions_by_region[region], coverage.kind.as_deref()) {
                    coverage.areas.insert(*region);
                } else {
                    coverage.partial_areas.insert(*region);
                }
            }
            coverage.records += partition.record_count();
            coverage.unplaced += partition.unlocated_count;
        }
        groups.into_values().collect()
    }

    /// Returns all features of the release with its notice. Each cell of a grid becomes a feature.
    pub fn open_features<'a>(&self, objects: &'a Objects) -> Result<Vec<FeatureSource<'a>>> {
        let layer = &self.spec.layer;
        let mut sources = if self.spec.drawing == Drawing::Grid {
            vec![
                self.spec
                    .load_grid(objects, &Vec::from_iter(&self.partitions))?
                    .into_features(layer),
            ]
        } else {
            self.partitions
                .iter()
                .map(|partition| partition.open_features(objects, layer))
                .collect()
        };
        let notice = Arc::<str>::from(self.notice());
        for source in &mut sources {
            source.notice = Some(Arc::clone(&notice));
        }
        Ok(sources)
    }

    /// Returns the object keys of the partitions and of the archive.
    pub fn list_objects(&self) -> impl Iterator<Item = &str> {
        self.partitions.iter().flat_map(Partition::list_objects).chain(self.archive.as_deref())
    }

    /// Returns each of [`Manifest::list_objects`] with its size, where the manifest records one.
    pub fn list_object_sizes(&self) -> Vec<(&str, Option<u64>)> {
        let partitions = self.partitions.iter().flat_map(|partition| {
            partition
                .list_objects()
                .map(|key| (key, (key == partition.object).then_some(partition.bytes)))
        });
        let archive = self.archive.as_deref().map(|key| (key, Some(self.summary.bytes)));
        partitions.chain(archive).collect()
    }

    /// Returns what each file contributes to each partition.
    pub fn load_inputs(&self, objects: &Objects) -> Result<Vec<Partition>> {
        let inputs = self.partitions.par_iter().map(|partition| partition.load_inputs(objects));
        Ok(inputs.collect::<Result<Vec<_>>>()?.concat())
    }
}
