//! The Address Base Registry: prefectures, municipalities, towns, blocks, house numbers and lots, and
//! the position of each.

mod parse;

use std::time::Duration;

use anyhow::Result;
use tochi_formats::{FeatureSource, FileEntry, open_feature_sources};
use tochi_geo::{Bounds, Municipality};
use tochi_model::{Diagnostics, Source};

use crate::http::{Client, DownloadSpec, FetchSettings, Probe, Request, RequestPolicy};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::probes;
use crate::source::{DetectedInput, RegistrySource};

/// The database size of one row. Rows are packed into tables, and create no building.
const DATABASE_BYTES_PER_ROW: u64 = 120;
/// The tables that have a file for each prefecture, and may also have one for each municipality.
const HOUSE_TABLES: [&str; 4] =
    ["rsdtdsp_blk", "rsdtdsp_blk_pos", "rsdtdsp_rsdt", "rsdtdsp_rsdt_pos"];
/// The tables that have only a file for each municipality.
const LOT_TABLES: [&str; 2] = ["parcel", "parcel_pos"];
/// For more municipalities of one prefecture, [`HOUSE_TABLES`] are taken from the prefecture's files.
const MAX_SEPARATE_MUNICIPALITIES: usize = 10;

pub struct AddressBaseRegistry;

impl RegistrySource for AddressBaseRegistry {
    fn source(&self) -> Source {
        Source::Abr
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        parse::read_csv(document.main_file())
    }

    /// Opens the tables of positions as points, like any other CSV file.
    fn open_features(
        &'static self,
        inputs: Vec<DetectedInput>,
    ) -> Result<Vec<FeatureSource<'static>>> {
        let files = inputs.iter().map(|input| input.document.main_file().clone()).collect();
        let (features, _unrecognized) = open_feature_sources(files, &mut Diagnostics::default())?;
        Ok(features)
    }

    fn matches_document(&self, document: &Document) -> bool {
        document.as_single_file().is_some_and(parse::is_abr_csv)
    }

    fn accepts_override(&self, document: &Document, is_only_file: bool) -> bool {
        is_only_file && document.as_single_file().is_some()
    }

    fn plan_municipality_table(&self) -> Vec<DownloadSpec> {
        ["city", "city_pos", "pref_pos"].map(|table| plan_table(table, "all", "")).into()
    }

    fn plan_addresses(
        &self,
        client: &Client<'_>,
        municipalities: &[Municipality],
    ) -> Vec<DownloadSpec> {
        let mut specs = Vec::new();
        let mut optional_specs = Vec::new();
        let mut is_reachable = true;
        for group in municipalities.chunk_by(|left, right| left.prefecture() == right.prefecture())
        {
            let plan_prefecture_table =
                |table| plan_table(table, "pref", &group[0].prefecture_code());
            specs.extend(plan_municipality_files("town", group));
            optional_specs.push(plan_prefecture_table("town_pos"));
            for table in LOT_TABLES {
                optional_specs.extend(plan_municipality_files(table, group));
            }
            for table in HOUSE_TABLES {
                let files = plan_municipality_files(table, group);
                let mut has_all_files = false;
                if is_reachable && files.len() <= MAX_SEPARATE_MUNICIPALITIES {
                    // After an error, the download of the prefecture's file reports the cause.
                    let result = check_all_exist(client, &files);
                    is_reachable = result.is_ok();
                    has_all_files = result.unwrap_or(false);
                }
                if has_all_files {
                    optional_specs.extend(files);
                } else {
                    optional_specs.push(plan_prefecture_table(table));
                }
            }
        }
        // Not every municipality has house numbers or lots.
        specs.extend(
            optional_specs.into_iter().map(|spec| DownloadSpec { is_optional: true, ..spec }),
        );
        specs
    }

    fn plan_probes(&self, _: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        let spec = plan_table("city", "all", "");
        Ok(vec![probes::expect_records("Address Base Registry", &Self, [spec])])
    }

    fn request_policy<'a>(&self, _settings: &'a FetchSettings) -> RequestPolicy<'a> {
        RequestPolicy {
            forbidden_reason: Some(
                "the Address Base Registry refuses requests from outside Japan: set HTTPS_PROXY to a proxy in \
                 Japan, set abr_url to a mirror, or leave abr out of --source",
            ),
            ..RequestPolicy::with_interval(Duration::from_millis(100))
        }
    }

    fn is_document_member(&self, member: &FileEntry) -> bool {
        member.has_extension("csv")
    }

    fn estimate_database_bytes_per_record(&self, _is_embedded: bool) -> u64 {
        DATABASE_BYTES_PER_ROW
    }
}

fn plan_municipality_files(table: &str, municipalities: &[Municipality]) -> Vec<DownloadSpec> {
    municipalities.iter().map(|code| plan_table(table, "city", &code.with_check_digit())).collect()
}

fn check_all_exist(client: &Client<'_>, specs: &[DownloadSpec]) -> Result<bool> {
    for spec in specs {
        if !client.exists(&spec.request)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the download of `table` at the `level` `all`, `pref` or `city`. `code` is empty for `all`.
fn plan_table(table: &str, level: &str, code: &str) -> DownloadSpec {
    let name = format!("mt_{table}_{level}{code}.csv.zip");
    let directory = if code.is_empty() { String::new() } else { format!("{level}/") };
    let path = format!("mt_{table}/{directory}{name}");
    DownloadSpec {
        municipality: Municipality::parse_or_prefecture(code.get(..5).unwrap_or(code)).ok(),
        ..Request::new(Source::Abr, "abr_url", path, name).into()
    }
}
