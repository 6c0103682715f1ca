//! The command `export`: writes the buildings or a layer to a file.

use anyhow::{Result, bail, ensure};
use indicatif::DecimalBytes;
use serde_json::json;
use tochi_formats::{FeatureSource, FeatureTable, OutputFile};
use tochi_model::{Diagnostics, Source};
use tochi_pipeline::exclude_sources;
use tochi_query::buildings::current::{self, BuildingFilter};
use tochi_query::buildings::features::{to_feature, to_feature_with_id};
use tochi_query::layers::boundaries::BoundaryIndex;
use tochi_query::layers::extract::AreaFilter;
use tochi_query::layers::{self, BUILDINGS, Manifest};
use tochi_query::{EXPORT_COLUMNS, site};
use tochi_store::Store;

use crate::app::App;
use crate::cli::Export;
use crate::commands::files::{convert, has_pmtiles_extension};
use crate::output::console::Console;
use crate::output::stderr::print_message;

/// Exports the layer in the format that the extension of `--output` names.
pub fn run(args: &Export, app: &App) -> Result<()> {
    let store = &app.open_store()?;
    let is_archive = has_pmtiles_extension(&args.output);
    let areas: Vec<_> = args.area.iter().flat_map(|list| list.0.clone()).collect();
    let supports_without = args.layer == BUILDINGS && !is_archive;
    ensure!(
        args.without.is_empty() || supports_without,
        "--without is for the buildings, in any format but .pmtiles"
    );
    let supports_area = args.without.is_empty() && !is_archive;
    ensure!(
        areas.is_empty() || supports_area,
        "--area cannot be combined with --without or a .pmtiles output"
    );
    if is_archive {
        return copy_archive(args, store, app.console);
    }
    let area_filter = if areas.is_empty() {
        None
    } else {
        let boundaries = store.db.read(|tx| BoundaryIndex::open(tx, &store.layers))?;
        Some(AreaFilter { areas: &areas, boundaries })
    };
    let is_synthetic = store.db.read(site::is_synthetic)?;
    let exporter = Exporter { args, store, area_filter, is_synthetic, console: app.console };
    if args.layer == BUILDINGS { exporter.export_buildings() } else { exporter.export_layer() }
}

/// Copies the tile archive of the live release.
fn copy_archive(args: &Export, store: &Store, console: Console) -> Result<()> {
    let manifest = load_live_manifest(store, &args.layer)?;
    let output = OutputFile::create(&args.output, args.force)?;
    let mut archive = store.layers.open(manifest.archive()?)?;
    let bytes = std::io::copy(&mut archive, &mut output.file())
        .map_err(|error| output.add_error_context(error.into()))?;
    output.commit()?;
    let output_name = args.output.display().to_string();
    console.print_result(
        &json!({ "output": output_name, "layer": manifest.name(), "bytes": bytes }),
        format_args!("Wrote {} to {output_name}, {}.", manifest.name(), DecimalBytes(bytes)),
    )
}

/// Exports features, as opposed to a tile archive.
struct Exporter<'a> {
    args: &'a Export,
    store: &'a Store,
    area_filter: Option<AreaFilter<'a>>,
    /// Whether the store holds the demo, whose credit replaces those of the real publishers.
    is_synthetic: bool,
    console: Console,
}

impl Exporter<'_> {
    fn export_buildings(&self) -> Result<()> {
        let db = &self.store.db;
        let excluded_sources = Source::with_derived(&self.args.without);
        let credits = db
            .read(current::list_cited_sources)?
            .into_iter()
            .filter(|source| !excluded_sources.contains(source))
            .map(Source::terms)
            .map(|terms| format!("{} ({})", terms.credit, terms.licence))
            .collect();
        let municipalities;
        let sources = if let Some(area_filter) = &self.area_filter {
            municipalities = db.read(|tx| area_filter.list_municipalities(tx))?;
            ensure!(
                !municipalities.is_empty(),
                "no building is known in --area {}; `tochi status` lists the municipalities",
                format_area_codes(area_filter)
            );
            municipalities
                .iter()
                .map(|code| {
                    current::stream_features(
                        db,
                        BuildingFilter::InMunicipality(code),
                        None,
                        to_feature,
                    )
                })
                .collect::<Result<_>>()?
        } else if excluded_sources.is_empty() {
            vec![current::stream_features(db, BuildingFilter::All, None, to_feature)?]
        } else {
            vec![stream_buildings_without(self.store, &excluded_sources)]
        };
        let table = FeatureTable {
            name: BUILDINGS.into(),
            sources,
            declared_columns: EXPORT_COLUMNS.clone(),
        };
        self.write_table(table, credits)?;
        if !self.console.quiet {
            print_message("an empty hazard column means unknown, not safe");
        }
        Ok(())
    }

    fn export_layer(&self) -> Result<()> {
        let mut manifest = load_live_manifest(self.store, &self.args.layer)?;
        if let Some(area_filter) = &self.area_filter {
            for partition in std::mem::take(&mut manifest.partitions) {
                if area_filter.may_intersect(&partition)? {
                    manifest.partitions.push(partition);
                }
            }
            ensure!(
                !manifest.partitions.is_empty(),
                "{} has no data in --area {}",
                manifest.name(),
                format_area_codes(area_filter)
            );
        }
        if self.args.layer != manifest.name() && !self.console.quiet {
            print_message(format_args!("exporting {}", manifest.name()));
        }
        let mut sources = Vec::new();
        for mut source in manifest.open_features(&self.store.layers)? {
            if let Some(area_filter) = &self.area_filter {
                source = area_filter.filter_features(&manifest.spec, source);
            }
            if self.is_synthetic {
                source.notice = Some(site::SYNTHETIC_CREDIT.into());
            }
            sources.push(source);
        }
        let table = FeatureTable {
            name: manifest.spec.layer.clone(),
            sources,
            declared_columns: Vec::new(),
        };
        self.write_table(table, manifest.notice().lines().map(Into::into).collect())
    }

    fn write_table(&self, table: FeatureTable<'_>, credits: Vec<String>) -> Result<()> {
        let credits =
            if self.is_synthetic { vec![site::SYNTHETIC_CREDIT.to_owned()] } else { credits };
        let Export { output, force, .. } = self.args;
        convert::write_tables(
            &[table],
            output,
            *force,
            Diagnostics::default(),
            &credits,
            self.console,
        )
    }
}

/// Formats the codes of `--area`, separated by commas.
fn format_area_codes(area_filter: &AreaFilter<'_>) -> String {
    area_filter.areas.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// Streams the buildings as they would be if `excluded_sources` had never been ingested.
fn stream_buildings_without<'a>(
    store: &'a Store,
    excluded_sources: &'a [Source],
) -> FeatureSource<'a> {
    FeatureSource::new(BUILDINGS, BUILDINGS, 0, move |sink| {
        sink.assume_degrees();
        store.db.read(|tx| {
            exclude_sources::for_each_building(tx, excluded_sources, |building, id| {
                sink.push(to_feature_with_id(&building, id))
            })
        })
    })
}

fn load_live_manifest(store: &Store, name: &str) -> Result<Manifest> {
    store.db.read(|tx| {
        if let Some(release) = layers::find_live_release(tx, name)? {
            return layers::load_manifest(tx, release);
        }
        let live_names: Vec<_> =
            layers::list_live_manifests(tx)?.iter().map(Manifest::name).collect();
        let live_names = if live_names.is_empty() { "none".into() } else { live_names.join(", ") };
        bail!("{} has no layer {name}; it has {live_names}", store.display_name())
    })
}
