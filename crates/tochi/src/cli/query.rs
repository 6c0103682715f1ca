//! The flags of the commands that read published data.

use std::path::PathBuf;

use clap::Args;
use tochi_geo::AreaList;
use tochi_model::{FeedCursor, Instant, Lang, Source};
use tochi_query::buildings::feed;
use tochi_query::geocode::search;

use super::files::EncodingArgs;

/// The arguments of `tochi changes`.
#[derive(Args)]
pub struct Changes {
    /// Print the entries after this cursor
    #[arg(long, value_name = "CURSOR", default_value_t = FeedCursor::default())]
    pub after: FeedCursor,
    /// The maximum number of entries to print
    #[arg(long, default_value_t = feed::DEFAULT_ENTRY_LIMIT, value_parser = clap::value_parser!(u32).range(1..=i64::from(feed::MAX_ENTRY_LIMIT)))]
    pub limit: u32,
}

/// The arguments of `tochi show`.
#[derive(Args)]
pub struct Show {
    /// An asset ID, a 不動産ID, or a record such as osm:way/123
    pub id: String,
    /// Show the values that were valid at this time, by the sources' editions: 2021, 2021-03-01
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<Instant>,
    /// Show the page as it was published at this time, in UTC unless the time has an offset
    #[arg(long, value_name = "TIME")]
    pub known_at: Option<Instant>,
    /// Print each field's values over time, and each version of the page
    #[arg(long, conflicts_with = "as_of")]
    pub history: bool,
    /// The language: en or ja
    #[arg(long, default_value = "en")]
    pub lang: Lang,
}

/// The arguments of `tochi search`.
#[derive(Args)]
pub struct Search {
    /// At least two characters; kana type, character width and case are ignored
    #[arg(required = true, value_name = "TEXT")]
    pub words: Vec<String>,
    /// The maximum number of buildings to print
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=i64::from(search::MAX_RESULTS)))]
    pub limit: u32,
}

/// The arguments of `tochi address`.
#[derive(Args)]
pub struct Address {
    /// One address [default: read standard input]
    #[arg(value_name = "TEXT")]
    pub words: Vec<String>,
    #[command(flatten)]
    pub encoding: EncodingArgs,
}

/// The arguments of `tochi export`.
#[derive(Args)]
pub struct Export {
    /// buildings, or a layer such as landuse or landuse@1976
    pub layer: String,
    /// A .geojson, .geojsonl, .fgb, .gpkg, .parquet, .csv or .pmtiles file; or - for GeoJSON lines
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Export only the features in these prefectures or municipalities: 13101,14
    #[arg(long, value_name = "CODES")]
    pub area: Vec<AreaList>,
    /// Recompute the buildings as if these sources had never been ingested
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    pub without: Vec<Source>,
    /// Replace the file if it exists
    #[arg(short, long)]
    pub force: bool,
}

/// The arguments of `tochi at`.
#[derive(Args)]
pub struct At {
    /// A latitude and a longitude, an address with its house number, a building's name, or an asset ID
    #[arg(required = true, value_name = "PLACE")]
    pub words: Vec<String>,
    /// The language: en or ja
    #[arg(long, default_value = "en")]
    pub lang: Lang,
}

/// The arguments of `tochi match`.
#[derive(Args)]
pub struct Match {
    /// An .xlsx, .csv, .tsv or .txt file with addresses, names, coordinates or asset IDs
    #[arg(value_name = "SHEET")]
    pub input: PathBuf,
    /// An .xlsx or .csv file
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Replace the output if it exists
    #[arg(short, long)]
    pub force: bool,
    /// First download the data that the rows need and that is not stored yet
    #[arg(long)]
    pub gather: bool,
    /// The language of the results: en or ja
    #[arg(long, default_value = "en")]
    pub lang: Lang,
    /// The worksheet to read [default: the one with a recognized column]
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// The address column, or several columns to join [default: 住所, 所在地, address or similar]
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub address: Vec<String>,
    /// The building name column [default: 建物名, 物件名, name or similar]
    #[arg(long, value_name = "COLUMN")]
    pub name: Option<String>,
    /// The asset ID column [default: asset_id or 資産ID]
    #[arg(long, value_name = "COLUMN")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub id: Option<String>,
    #[command(flatten)]
    pub encoding: EncodingArgs,
}
