//! The flags of the commands that load data, process jobs or serve.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use tochi_geo::AreaList;
use tochi_model::{Edition, Source};

/// The valid values of `--watch-every`, `--lease` and `--grace`: from 100 ms to a year.
const INTERVAL_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_hours(366 * 24);

/// The arguments of `tochi demo`.
#[derive(Args)]
pub struct Demo {
    /// Build the town and exit, without serving it
    #[arg(long)]
    pub no_serve: bool,
    #[command(flatten)]
    pub serve: Serve,
}

/// The arguments of `tochi ingest`.
#[derive(Args)]
pub struct Ingest {
    /// Files, directories or ZIPs of PLATEAU, OpenStreetMap, e-Stat small areas, the Address Base Registry, any layer, Wikidata and its photos, EDINET filings, the green-building and 管理計画認定 registers, Foursquare, or your own spreadsheet
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Read only this source: plateau, osm, estat, abr, green, mankan, landuse, land-price, a recipe's layer and so on
    #[arg(long = "as", value_name = "SOURCE")]
    pub source: Option<String>,
    /// The publisher's date for these files, such as 2021 [default: from their names]
    #[arg(long)]
    pub edition: Option<Edition>,
    #[command(flatten)]
    pub encoding: super::files::EncodingArgs,
    /// Treat the input as complete for its extent: withdraw existing records that it does not contain, and let a layer answer "outside" there
    #[arg(long)]
    pub complete: bool,
    /// Only store the files and queue their jobs, for `tochi worker` to process
    #[arg(long, conflicts_with = "dry_run")]
    pub enqueue_only: bool,
    #[command(flatten)]
    pub run_flags: RunFlags,
}

/// The flags that `ingest` and `gather` share.
#[derive(Args)]
pub struct RunFlags {
    /// Parse and validate everything, report the counts and the disk space needed, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Build and audit the layers, but do not make them live until `tochi layer promote`
    #[arg(long)]
    pub stage: bool,
    /// Write nothing if any record outside these prefectures or municipalities would change: 13,14
    #[arg(long, value_name = "CODES")]
    pub scope: Vec<AreaList>,
    /// Write nothing if any record inside these prefectures or municipalities would change: 40-46
    #[arg(long, value_name = "CODES")]
    pub protect: Vec<AreaList>,
}

/// The arguments of `tochi gather`.
#[derive(Args)]
pub struct Gather {
    /// The name of a prefecture, municipality or town; a prefecture or municipality code; an 8-digit mesh code; or japan
    #[arg(required = true, value_name = "AREA")]
    pub areas: Vec<String>,
    /// Exclude this prefecture or municipality
    #[arg(long, value_name = "AREA")]
    pub except: Vec<String>,
    /// The registry sources (plateau, osm, abr, wikidata, jreit, edinet, green, mankan, foursquare, nominatim), layers (flood, zoning, stations and so on), or groups of layers (hazards, planning, neighbourhood, prices, land) to download; or all [default: each registry source whose required settings are set]
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    pub source: Vec<String>,
    /// The year of the layers and of PLATEAU, or a range such as 1976..2021 [default: the newest]
    #[arg(long, value_name = "YEARS", value_parser = parse_year_range)]
    pub edition: Option<RangeInclusive<u16>>,
    /// Send one small request to each publisher that the run would use, report which answer as expected, and write nothing
    #[arg(long, conflicts_with_all = ["dry_run", "enqueue_only"])]
    pub check: bool,
    /// Load the boundaries and addresses, and only queue the other sources, for `tochi worker` to process
    #[arg(long, conflicts_with = "dry_run")]
    pub enqueue_only: bool,
    #[command(flatten)]
    pub run_flags: RunFlags,
}

/// The arguments of `tochi reparse`.
#[derive(Args)]
pub struct Reparse {
    /// Parse only these registry sources [default: each one that `tochi status` lists as parsed by an earlier version]
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    pub source: Vec<Source>,
    /// Parse and validate everything, report the counts and the disk space needed, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Only queue the jobs, for `tochi worker` to process
    #[arg(long, conflicts_with = "dry_run")]
    pub enqueue_only: bool,
}

/// The arguments of `tochi worker`.
#[derive(Args)]
pub struct Worker {
    /// Exit when the queue is empty
    #[arg(long)]
    pub until_idle: bool,
    /// Also run `watch check` at this interval, such as 24h
    #[arg(long, value_name = "INTERVAL", value_parser = parse_interval, conflicts_with = "until_idle")]
    pub watch_every: Option<Duration>,
    /// Serve /health, /ready and /metrics at this address and port
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The time without a heartbeat after which other workers reclaim this one's jobs; use the same value for all workers
    #[arg(long, value_name = "INTERVAL", value_parser = parse_interval, default_value = "60s")]
    pub lease: Duration,
    /// The time that running jobs have to finish after SIGTERM, before they return to the queue
    #[arg(long, value_name = "INTERVAL", value_parser = parse_interval, default_value = "20s")]
    pub grace: Duration,
    /// Execute one job as the subprocess of another worker
    #[arg(long = "deputy", hide = true)]
    pub is_subprocess: bool,
}

/// The addresses that `serve` and `demo` listen on.
#[derive(Args)]
pub struct Serve {
    /// The address and port; port 0 selects any free port [default: 127.0.0.1:8080]
    #[arg(long, env = "TOCHI_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    /// Serve /metrics only at this address and port [default: at --listen, if that is loopback with no proxy]
    #[arg(long, env = "TOCHI_METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<String>,
}

fn parse_year_range(text: &str) -> anyhow::Result<RangeInclusive<u16>> {
    let parse_year =
        |text: &str| text.parse::<Edition>().map(|edition| edition.year().unwrap_or_default());
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let years = parse_year(first)?..=parse_year(last)?;
    ensure!(!years.is_empty(), "expected the earlier year first");
    Ok(years)
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    text.parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| INTERVAL_RANGE.contains(duration))
        .ok_or("expected hours, minutes or seconds, such as 24h, from 100ms to a year")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_range_is_one_year_or_two_in_order() {
        assert_eq!(parse_year_range("2021").unwrap(), 2021..=2021);
        assert_eq!(parse_year_range("1976..2021").unwrap(), 1976..=2021);
        assert!(parse_year_range("2021..1976").is_err());
    }

    #[test]
    fn an_interval_needs_a_unit_and_at_least_100_ms() {
        assert_eq!(parse_interval("24h"), Ok(Duration::from_hours(24)));
        assert!(parse_interval("24").is_err());
        assert!(parse_interval("99ms").is_err());
    }
}
