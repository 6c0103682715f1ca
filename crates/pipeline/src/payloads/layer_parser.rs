//! Parses the stored files of a layer into partitions (the features of each area), as the layer's
//! recipe (its TOML configuration) specifies. Parse jobs, validation, releases and audits all read
//! layer files through this module.
//!
//! In a merged layer several files contribute to one partition. Parsing a file then only records it as
//! an input, and the features are merged when a release is planned.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;
use tochi_formats::{Feature, UndeclaredCrs};
use tochi_geo::{Municipality, Point, Region};
use tochi_layers::builtin::buildings;
use tochi_layers::partition::merge::{self, MergeSource, PartitionMerger};
use tochi_layers::release::planner::ReleasePlanner;
use tochi_layers::{BUILDER_VERSION, PartitionContents, ReleasePlan};
use tochi_model::{Citation, Edition, SourceName};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::{
    FileList, LayerSpec, Manifest, Partition, PartitionExt, PartitionOrigin, RasterLayout,
};
use tochi_registry::db::units;
use tochi_registry::enrichment::town_centroids;
use tochi_sources::layers::grid::GridFile;
use tochi_sources::layers::{FeatureSelection, ParsedLayerFile, ParsedPartition, ReadContext};
use tochi_sources::{AddedCodes, Document, Recipe, RecipeCatalog, RowCounts, Violation, layers};
use tochi_store::Store;

use crate::context::Context;
use crate::db::{ReadOnlyDatabase, codes};

/// A parser for the stored files of one layer.
pub struct LayerFileParser<'a> {
    store: &'a Store,
    /// The database with the published towns, which locate the rows of the sales layer.
    baseline: ReadOnlyDatabase<'a>,
    boundaries: &'a BoundaryIndex<'a>,
    recipe: &'a Recipe,
    codes: AddedCodes,
}

/// The result of parsing one new file.
pub struct PartitionedFile {
    /// The stored partitions. In a merged layer they only describe the file's inputs to the merge.
    pub partitions: Vec<Partition>,
    pub row_counts: RowCounts,
    /// The violation for features outside the area that the file's name states.
    pub out_of_bounds: Option<Violation>,
}

/// The single partition of a grid file.
struct GridPartition {
    key: String,
    contents: PartitionContents,
    row_counts: RowCounts,
}

impl<'a> LayerFileParser<'a> {
    /// Creates a parser for the files of `recipe` in `store`.
    pub fn new(
        store: &'a Store,
        boundaries: &'a BoundaryIndex<'a>,
        recipe: &'a Recipe,
    ) -> Result<Self> {
        let codes = store.db.read(codes::load_codes)?;
        Ok(Self { store, baseline: ReadOnlyDatabase::new(&store.db), boundaries, recipe, codes })
    }

    /// Makes merges read the published towns from `baseline` instead of the parser's store.
    pub fn with_baseline(self, baseline: ReadOnlyDatabase<'a>) -> Self {
        Self { baseline, ..self }
    }

    /// Returns a merger that reads its inputs through this parser.
    pub fn merger(&self) -> PartitionMerger<'_> {
        PartitionMerger {
            store: self.store,
            boundaries: self.boundaries,
            recipe: self.recipe,
            source: self,
        }
    }

    /// Plans the release of `edition` that adds `new_partitions` to `live`. Returns the plan and the
    /// input partitions that are in effect.
    pub fn plan_release(
        &self,
        recipes: &RecipeCatalog,
        edition: &Edition,
        live: Option<&Manifest>,
        new_partitions: Vec<Partition>,
    ) -> Result<(ReleasePlan, Vec<Partition>)> {
        ReleasePlanner { merger: self.merger(), recipes, codes: &self.codes, edition, live }
            .plan_release(new_partitions)
    }

    /// Parses a new file and stores its partitions. `restriction` holds the restrictive terms that
    /// the publisher states for the file.
    pub fn partition_file(
        &self,
        citation: &Citation,
        restriction: Option<&str>,
        required_files: Option<&FileList>,
    ) -> Result<PartitionedFile> {
        let recipe = self.recipe;
        let build_origin = |partition_count, series, is_fallback| PartitionOrigin::File {
            citation: citation.clone(),
            partitions: partition_count,
            recipe: recipe.hash().to_owned(),
            builder_version: Some(BUILDER_VERSION),
            series,
            is_fallback,
        };
        if recipe.is_grid() {
            let GridPartition { key, contents, row_counts } = self.parse_grid(citation)?;
            let terms = restriction.unwrap_or_else(|| self.get_default_terms(citation, None));
            // A grid file has one partition, belongs to no series, and is never a fallback.
            let origin = build_origin(1, None, false);
            let partition = self.write_partition(&contents, &key, terms, origin)?;
            return Ok(PartitionedFile {
                partitions: vec![partition],
                row_counts,
                out_of_bounds: None,
            });
        }

        let document = self.open_document(citation)?;
        let selection =
            if recipe.is_merged() { FeatureSelection::CountOnly } else { FeatureSelection::All };
        let parsed = self.parse_document(&document, citation, selection, UndeclaredCrs::Reject)?;
        // A series is the ID that all editions and corrections of one published file share.
        let mut series = recipe.get_file_series(document.main_file());
        if series.is_none() && recipe.is_merged() && citation.is_fetched() {
            series = Some(citation.location().into());
        }
        let file_id = merge::format_file_id(citation, series.is_some());
        let origin = build_origin(parsed.partitions.len(), series, parsed.is_fallback);
        // A nationwide file can have a partition for each of 1,700 municipalities.
        let partitions = parsed.partitions.into_par_iter().map(|(key, parsed_partition)| {
            let ParsedPartition { record_count, features, kinds, coverage } = parsed_partition;
            let area = coverage.iter().find_map(|region| match region {
                Region::Code(area) => Some(*area),
                _ => None,
            });
            let terms = restriction.unwrap_or_else(|| self.get_default_terms(citation, area));
            let partition = if recipe.is_merged() {
                merge::describe_input(&key, &file_id, record_count, terms, origin.clone())
            } else {
                let contents = PartitionContents::Features(features);
                self.write_partition(&contents, &key, terms, origin.clone())?
            };
            let required_files = required_files.cloned();
            Ok(Partition { coverage, kinds, required_files, ..partition })
        });
        Ok(PartitionedFile {
            partitions: partitions.collect::<Result<_>>()?,
            row_counts: parsed.row_counts,
            out_of_bounds: parsed.out_of_bounds,
        })
    }

    /// Returns the terms of a file for which the publisher states no restriction. A local file has
    /// no publisher's page, so the restrictions that the recipe lists for `area` apply to it.
    fn get_default_terms(&self, citation: &Citation, area: Option<Municipality>) -> &'a str {
        match self.recipe.find_restricted_terms(&citation.edition, area) {
            Some(terms) if !citation.is_fetched() => terms,
            _ => &self.recipe.about.licence,
        }
    }

    fn write_partition(
        &self,
        contents: &PartitionContents,
        key: &str,
        terms: &str,
        origin: PartitionOrigin,
    ) -> Result<Partition> {
        let names = [&self.recipe.name, key, terms];
        contents.write_partition(&self.store.layers, self.boundaries, names, origin)
    }

    fn open_document(&self, citation: &Citation) -> Result<Document> {
        super::open_document(&self.store.payloads, &citation.payloads, citation.location())
    }

    /// Parses an admitted file again. An undeclared CRS is no error here, since earlier versions
    /// admitted such files.
    fn reparse_features(
        &self,
        citation: &Citation,
        selection: FeatureSelection<'_>,
    ) -> Result<ParsedLayerFile> {
        let document = self.open_document(citation)?;
        self.parse_document(&document, citation, selection, UndeclaredCrs::AssumeJgd)
    }

    fn parse_document(
        &self,
        document: &Document,
        citation: &Citation,
        selection: FeatureSelection<'_>,
        undeclared_crs: UndeclaredCrs,
    ) -> Result<ParsedLayerFile> {
        let read_context = ReadContext {
            recipe: self.recipe,
            edition: &citation.edition,
            codes: &self.codes,
            get_area_bounds: &|area| self.boundaries.get_prefecture_bounds(area),
            selection,
            undeclared_crs,
        };
        layers::read_features(document, read_context)
    }

    fn parse_grid(&self, citation: &Citation) -> Result<GridPartition> {
        let document = self.open_document(citation)?;
        let file = GridFile::open(self.recipe, &document, Some(&citation.edition), &self.codes)?;
        let (raster, row_counts) = file.read_raster()?;
        let codes = file.list_categories()?.into_iter().map(|category| category.code).collect();
        let layout = RasterLayout { mesh: file.mesh, size: raster.size, datum: file.datum, codes };
        let contents = PartitionContents::Cells(layout, raster.cells);
        Ok(GridPartition { key: file.mesh.to_string(), contents, row_counts })
    }
}

impl MergeSource for LayerFileParser<'_> {
    fn read_features(&self, citation: &Citation, key: &str) -> Result<Vec<Feature>> {
        let mut parsed = self.reparse_features(citation, FeatureSelection::Partition(key))?;
        Ok(parsed.partitions.remove(key).unwrap_or_default().features)
    }

    fn load_town_centroids(&self, municipality: Municipality) -> Result<BTreeMap<String, Point>> {
        self.baseline.read(|tx| town_centroids::compute_town_centroids(tx, municipality))
    }
}

/// Recomputes the contents of `partitions` of a release from their origin, in the same order.
///
/// `partitions` must be those of one file, one merged partition, or one partition of building
/// pages. In the last case the result is empty if the pages have changed since the release.
pub fn reparse_partitions(
    store: &Store,
    recipes: &RecipeCatalog,
    boundaries: &BoundaryIndex<'_>,
    spec: &LayerSpec,
    partitions: &[&Partition],
) -> Result<Vec<PartitionContents>> {
    let Some(first) = partitions.first() else { return Ok(Vec::new()) };
    if let PartitionOrigin::Pages { .. } = first.origin {
        return Ok(Vec::from_iter(buildings::reread_partition(&store.db, first)?));
    }
    let recipe = recipes.get_by_text(&spec.recipe)?;
    let parser = LayerFileParser::new(store, boundaries, &recipe)?;
    let Some(citation) = first.citation() else {
        let Some(inputs) = first.load_merge_inputs(&store.layers)? else { return Ok(Vec::new()) };
        return Ok(vec![parser.merger().merge_contents(&first.key, &inputs)?]);
    };
    let mut contents_by_key = BTreeMap::new();
    if recipe.is_grid() {
        let grid = parser.parse_grid(citation)?;
        contents_by_key.insert(grid.key, grid.contents);
    } else {
        for (key, parsed) in parser.reparse_features(citation, FeatureSelection::All)?.partitions {
            contents_by_key.insert(key, PartitionContents::Features(parsed.features));
        }
    }
    let take_contents = |partition: &&Partition| {
        contents_by_key.remove(&partition.key).unwrap_or(PartitionContents::Features(Vec::new()))
    };
    Ok(partitions.iter().map(take_contents).collect())
}

/// Merges and stores the `partition` of a release again, and returns its description.
pub fn rebuild_merged_partition(
    context: &Context<'_>,
    spec: &LayerSpec,
    partition: &Partition,
    boundaries: &BoundaryIndex<'_>,
) -> Result<Partition> {
    let recipe = context.recipes.get_by_text(&spec.recipe)?;
    let parser = LayerFileParser::new(context.store, boundaries, &recipe)?;
    let source = SourceName::from(spec.layer.as_str());
    let admitted = context.store.db.read(|tx| units::list_admitted_units(tx, &source))?;
    let admitted: Vec<_> = admitted.iter().map(|unit| (unit.id, unit.run)).collect();
    parser.merger().rebuild_partition(spec, partition, &admitted)
}
