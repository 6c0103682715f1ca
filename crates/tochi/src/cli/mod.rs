//! The commands and their flags. The doc comments of variants and fields are the text of `--help`.

mod admin;
mod files;
mod query;
mod run;
mod tippecanoe;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::error::{ContextKind, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tochi_sources::{DataSource, RecipeCatalog};

pub use self::admin::{Db, Hold, Job, Layer, RecordPair, Review, Watch};
pub use self::files::{Audit, Convert, InputOptions, Inspect, TileLimit, Tiles, Zoom};
pub use self::query::{Address, At, Changes, Export, Match, Search, Show};
pub use self::run::{Demo, Gather, Ingest, Reparse, RunFlags, Serve, Worker};
use crate::output::log::LogFormat;

const MIN_MEMORY_LIMIT: ByteSize = ByteSize::mb(16);

/// Turns Japan's open land and building data into a map and a building registry.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 success, 1 failure, 2 usage error, 3 finished with held or failed parts."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

fn create_usage_error(message: String) -> clap::Error {
    clap::Error::raw(ErrorKind::ValueValidation, message + "\n")
}

/// Prints `error` as a usage error, and exits with the code for that.
pub fn exit_with_usage_error(error: &anyhow::Error) -> ! {
    create_usage_error(format!("{error:#}")).exit()
}

/// Resolves the name of a source or layer, or exits with a usage error. This cannot be a value parser,
/// since the user's layers are known only once the data directory is.
pub fn parse_source_or_exit(name: &str, recipes: &RecipeCatalog) -> DataSource {
    DataSource::parse(name, recipes).unwrap_or_else(|error| exit_with_usage_error(&error))
}

/// Replaces the error for a flag of tippecanoe that `tochi tiles` lacks with one that suggests an
/// alternative.
fn add_tippecanoe_hint(error: clap::Error) -> clap::Error {
    if error.kind() == ErrorKind::UnknownArgument
        && std::env::args_os().any(|argument| argument == "tiles")
        && let Some(flag) = error.get(ContextKind::InvalidArg)
        && let Some(hint) = tippecanoe::suggest_alternative(&flag.to_string())
    {
        return create_usage_error(hint);
    }
    error
}

impl Cli {
    /// Writes the completion script for `shell` to standard output.
    pub fn print_completions(shell: Shell) -> anyhow::Result<()> {
        // The library panics on a write error, so it writes to a buffer.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "tochi", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }

    /// Parses the arguments of the process, or exits with a usage error.
    pub fn from_arguments() -> Self {
        let cli = Self::try_parse().unwrap_or_else(|error| add_tippecanoe_hint(error).exit());
        if let Command::Tiles(tiles) = &cli.command
            && let (Some(lowest), Some(Zoom::Level(highest))) =
                (tiles.minimum_zoom, tiles.maximum_zoom)
            && lowest > highest
        {
            create_usage_error(format!(
                "the lowest zoom, -Z {lowest}, is above the highest, -z {highest}"
            ))
            .exit();
        }
        cli
    }
}

/// The flags that every command accepts.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The data directory [default: $TOCHI_DATA, or ./tochi-data]
    #[arg(long, global = true, value_name = "DIR")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub data: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Do not show progress
    #[arg(short, long, global = true)]
    pub quiet: bool,
    /// The number of threads [default: one for each core]
    #[arg(long, global = true, env = "TOCHI_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// The memory limit of `tiles`, such as 500MB [default: 2GB], or of a job that `worker` retries [default: none]
    #[arg(long, global = true, env = "TOCHI_MEMORY", value_name = "SIZE", value_parser = parse_memory_size)]
    pub memory: Option<u64>,
    /// The directory for temporary files [default: the system's]
    #[arg(long, global = true, env = "TOCHI_SCRATCH", value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// Run at the lowest CPU and disk priority, so as not to slow a server on the same machine
    #[arg(long, global = true)]
    pub background: bool,
    /// The format of standard error [default: json for `serve` and `worker` in production, otherwise text]
    #[arg(long, global = true, env = "TOCHI_LOG", value_name = "FORMAT", ignore_case = true)]
    pub log: Option<LogFormat>,
}

fn parse_memory_size(text: &str) -> Result<u64, &'static str> {
    text.parse::<ByteSize>()
        .ok()
        .filter(|&size| size >= MIN_MEMORY_LIMIT)
        .map(|size| size.as_u64())
        .ok_or("expected a size of at least 16MB, with its unit")
}

/// The subcommands of `tochi`.
#[derive(Subcommand)]
pub enum Command {
    /// Generate a synthetic town, ingest it into ./tochi-demo, and serve it
    #[command(after_help = "Example: tochi demo")]
    Demo(Demo),
    /// Read local source files and publish their records
    #[command(
        after_help = "Example: tochi ingest 10207_tatebayashi-shi_2020_citygml.zip gunma.osm.pbf r2ka10207.shp"
    )]
    Ingest(Ingest),
    /// Download the sources for an area from their publishers, and publish their records
    #[command(
        after_help = "Examples: tochi gather 千代田区\n          tochi gather 群馬県 --except 前橋市 --source plateau,osm"
    )]
    Gather(Gather),
    /// Parse the registry's stored files again after an upgrade, without a download or a new ID
    #[command(after_help = "Example: tochi reparse --source plateau")]
    Reparse(Reparse),
    /// Process queued jobs; several workers can share one queue
    #[command(after_help = "Example: tochi worker --until-idle")]
    Worker(Worker),
    /// Print the building counts by municipality and source, the layers, and any failures
    #[command(after_help = "Example: tochi status")]
    Status,
    /// List uncertain record matches, or override one
    #[command(
        subcommand,
        after_help = "Example: tochi review same plateau:10207-bldg-25813 osm:way/123 --why 'seen on site'"
    )]
    Review(Review),
    /// List the units that failed validation, and accept, recheck or drop them
    #[command(
        subcommand,
        after_help = "Example: tochi hold accept 3 --meaning steel --why 'the city confirmed it'"
    )]
    Hold(Hold),
    /// List, compare, promote, roll back, repair or prune layer releases
    #[command(subcommand, after_help = "Example: tochi layer rollback landuse@2021")]
    Layer(Layer),
    /// Check the publishers for updates, and approve or reject them
    #[command(subcommand, after_help = "Example: tochi watch check")]
    Watch(Watch),
    /// Print the change feed
    #[command(after_help = "Example: tochi changes --after 63927 --json")]
    Changes(Changes),
    /// List, retry or drop jobs
    #[command(subcommand, after_help = "Example: tochi job retry 12")]
    Job(Job),
    /// Set up, migrate, back up or restore the database
    #[command(subcommand, after_help = "Example: tochi db migrate")]
    Db(Db),
    /// Serve the map, the pages, the API and the tiles
    #[command(after_help = "Example: tochi serve --listen 127.0.0.1:8080")]
    Serve(Serve),
    /// Print a building, with the source of each value
    #[command(after_help = "Example: tochi show plateau:10207-bldg-25813")]
    Show(Show),
    /// Find buildings by name, venue, address, asset ID, 不動産ID or record
    #[command(after_help = "Example: tochi search 館林駅")]
    Search(Search),
    /// Normalize and geocode an address, or each line of standard input
    #[command(
        after_help = "Examples: tochi address 文京区白山１ー１ー２\n          tochi address --json < addresses.txt"
    )]
    Address(Address),
    /// Print the site report for a location: its building, hazards, zoning, land use and prices
    #[command(
        after_help = "Examples: tochi at 36.2454,139.5420\n          tochi at 館林市城町1-1 --lang ja"
    )]
    At(At),
    /// Add the asset ID and the site report's main values to each row of a spreadsheet
    #[command(after_help = "Example: tochi match portfolio.xlsx -o out.xlsx")]
    Match(Match),
    /// Run a Model Context Protocol server on standard input and output
    #[command(after_help = "Example: tochi mcp --data tochi-data")]
    Mcp,
    /// Write the buildings, or a layer, to a file
    #[command(
        after_help = "Examples: tochi export buildings -o buildings.gpkg\n          tochi export landuse@2021 -o landuse.pmtiles"
    )]
    Export(Export),
    /// Build a PMTiles archive from features or the land-use mesh; needs no data directory
    #[command(
        after_help = "Example: tochi tiles -zg -o map.pmtiles parcels.fgb -L stations:N02-22_Station.geojson"
    )]
    Tiles(Box<Tiles>),
    /// Convert features to another format; needs no data directory
    #[command(after_help = "Example: tochi convert N03-20230101_08_GML.zip -o boundaries.parquet")]
    Convert(Convert),
    /// Describe an input file or a PMTiles archive; needs no data directory
    #[command(after_help = "Example: tochi inspect 53394517_bldg_6697_op.gml")]
    Inspect(Inspect),
    /// Verify each published value and live layer against its source files, or verify a PMTiles archive
    #[command(
        after_help = "Examples: tochi audit\n          tochi audit --url https://maps.example.org\n          tochi audit map.pmtiles --against parcels.fgb"
    )]
    Audit(Audit),
    /// Print the completion script for a shell
    #[command(
        after_help = "Example: tochi completions bash > ~/.local/share/bash-completion/completions/tochi"
    )]
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}
