//! The flags of the commands that work on files and need no data directory.

use std::path::PathBuf;

use clap::Args;
use tochi_formats::TextEncoding;
use tochi_geo::Crs;
use tochi_model::Edition;
use tochi_tiles::features::MAX_ZOOM;

/// The flag of every command that reads text.
#[derive(Args)]
pub struct EncodingArgs {
    /// The text encoding of the input, such as cp932, euc-jp or utf-8 [default: as declared, or detected]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<TextEncoding>,
}

/// The flags that supply what an input file may not declare.
#[derive(Args)]
pub struct InputOptions {
    /// The coordinate reference system of the inputs, such as EPSG:6677 or tokyo [default: as declared]
    #[arg(long)]
    pub crs: Option<Crs>,
    /// The year of land-use files whose names do not contain one
    #[arg(long)]
    pub edition: Option<Edition>,
    #[command(flatten)]
    pub encoding: EncodingArgs,
}

/// The arguments of `tochi tiles`.
#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Tiles {
    /// Files, directories or ZIPs; each file becomes a layer [default: GeoJSON from standard input]
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The archive to write, ending in .pmtiles
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Replace the archive if it exists
    #[arg(short, long)]
    pub force: bool,
    /// The minimum zoom [default: 0, or 4 for the land-use mesh]
    #[arg(short = 'Z', long, value_name = "ZOOM", value_parser = clap::value_parser!(u8).range(0..=i64::from(MAX_ZOOM)))]
    pub minimum_zoom: Option<u8>,
    /// The maximum zoom, or g to guess it from the data [default: 14]
    #[arg(short = 'z', long, value_name = "ZOOM", value_parser = parse_zoom)]
    pub maximum_zoom: Option<Zoom>,
    /// Put all inputs into one layer of this name
    #[arg(short, long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub layer: Option<String>,
    /// An input and the name of its layer
    #[arg(short = 'L', long = "named-layer", value_name = "NAME:INPUT", value_parser = parse_named_layer)]
    pub named_layers: Vec<(String, PathBuf)>,
    /// The archive's name
    #[arg(short, long)]
    pub name: Option<String>,
    /// The archive's description
    #[arg(short = 'N', long, value_name = "TEXT")]
    pub description: Option<String>,
    /// The attribution that maps display
    #[arg(short = 'A', long, value_name = "HTML")]
    pub attribution: Option<String>,
    /// Keep only this attribute; may be repeated
    #[arg(short = 'y', long, value_name = "NAME")]
    pub include: Vec<String>,
    /// Omit this attribute; may be repeated
    #[arg(short = 'x', long, value_name = "NAME")]
    pub exclude: Vec<String>,
    /// Allow more than 200,000 features in a tile
    #[arg(long)]
    pub no_feature_limit: bool,
    /// Allow tiles over 500 kB
    #[arg(long)]
    pub no_tile_size_limit: bool,
    /// -pf is short for --no-feature-limit, and -pk for --no-tile-size-limit
    #[arg(short = 'p', value_name = "f|k", value_parser = parse_disabled_limit)]
    pub disabled_limits: Vec<TileLimit>,
    /// Has no effect: reading is always parallel
    #[arg(short = 'P', long)]
    pub read_parallel: bool,
    /// For the land-use mesh: one feature per cell at every zoom, with no limit on a tile's size
    #[arg(long)]
    pub cells: bool,
    #[command(flatten)]
    pub input_options: InputOptions,
}

impl Tiles {
    /// Returns whether `limit` is disabled by its long flag or by `-p`.
    pub fn is_limit_disabled(&self, limit: TileLimit) -> bool {
        let has_long_flag = match limit {
            TileLimit::FeatureCount => self.no_feature_limit,
            TileLimit::Size => self.no_tile_size_limit,
        };
        has_long_flag || self.disabled_limits.contains(&limit)
    }
}

/// The value of `--maximum-zoom`.
#[derive(Clone, Copy)]
pub enum Zoom {
    Level(u8),
    /// Choose the zoom from the density of the data.
    Guess,
}

/// A limit on each tile that a flag can disable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TileLimit {
    FeatureCount,
    Size,
}

fn parse_zoom(text: &str) -> Result<Zoom, String> {
    match text.parse() {
        Ok(level) if level <= MAX_ZOOM => Ok(Zoom::Level(level)),
        _ if text == "g" => Ok(Zoom::Guess),
        _ => Err(format!("expected a zoom from 0 to {MAX_ZOOM}, or g")),
    }
}

fn parse_named_layer(text: &str) -> Result<(String, PathBuf), &'static str> {
    match text.split_once(':') {
        // tippecanoe also accepts a JSON object here, which tochi does not.
        Some((name, path)) if !name.is_empty() && !name.starts_with('{') => {
            Ok((name.to_owned(), path.into()))
        }
        _ => Err("expected NAME:INPUT"),
    }
}

fn parse_disabled_limit(letter: &str) -> Result<TileLimit, &'static str> {
    match letter {
        "f" => Ok(TileLimit::FeatureCount),
        "k" => Ok(TileLimit::Size),
        _ => Err("of tippecanoe's -p flags tochi has -pf and -pk; leave the others out"),
    }
}

/// The arguments of `tochi convert`.
#[derive(Args)]
pub struct Convert {
    /// A file, directory or ZIP; or - for GeoJSON from standard input
    pub input: PathBuf,
    /// A .geojson, .geojsonl, .fgb, .gpkg, .parquet or .csv file; or - for GeoJSON lines
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Replace the file if it exists
    #[arg(short, long)]
    pub force: bool,
    /// The layer to write, if the input has several
    #[arg(short, long, value_name = "NAME")]
    pub layer: Option<String>,
    #[command(flatten)]
    pub input_options: InputOptions,
}

/// The arguments of `tochi inspect`.
#[derive(Args)]
pub struct Inspect {
    /// A file, directory or ZIP, or a .pmtiles archive
    #[arg(value_name = "FILE")]
    pub path: PathBuf,
    /// Print a draft recipe that makes the input a custom layer
    #[arg(long)]
    pub recipe: bool,
    #[command(flatten)]
    pub input_options: InputOptions,
}

/// The arguments of `tochi audit`.
#[derive(Args)]
pub struct Audit {
    /// The path or URL of a PMTiles archive [default: audit the data directory]
    pub archive: Option<String>,
    /// Also compare the layers byte for byte with what the server at this URL returns
    #[arg(long, conflicts_with = "archive", value_parser = parse_server_url)]
    pub url: Option<String>,
    /// The inputs of the archive: check that it contains their features and no others
    #[arg(long, value_name = "INPUT", num_args = 1.., requires = "archive")]
    pub against: Vec<PathBuf>,
    #[command(flatten)]
    pub input_options: InputOptions,
}

fn parse_server_url(text: &str) -> Result<String, &'static str> {
    match text.parse::<ureq::http::Uri>() {
        Ok(uri) if uri.scheme().is_some() => Ok(text.into()),
        _ => Err("expected a URL such as http://localhost:8080"),
    }
}
