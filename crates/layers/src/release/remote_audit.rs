//! Compares a running server's responses for a layer with the stored tile archive, byte for byte.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tochi_query::layers::Manifest;
use tochi_sources::HttpAgent;
use tochi_store::Objects;
use tochi_tiles::Tile;
use tochi_tiles::archive::{Archive, gunzip};
use ureq::http::header::{self, HeaderName};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: u64 = 256 << 20;
/// The number of byte ranges that are requested from the archive.
const RANGE_COUNT: u64 = 16;
const RANGE_BYTES: u64 = 64 << 10;
/// The number of entries of the PMTiles directory whose tiles are requested.
const MAX_SAMPLED_ENTRIES: usize = 32;

/// The number of responses of each type that were compared.
#[derive(Debug, Default, Serialize)]
pub struct RemoteAuditSummary {
    #[serde(rename = "ranges")]
    pub range_count: u64,
    #[serde(rename = "tiles")]
    pub tile_count: usize,
    /// The requested tiles that the archive lacks.
    #[serde(rename = "empty_tiles")]
    pub empty_tile_count: usize,
}

/// Checks that the server at `url` returns the zoom levels, sampled byte ranges and sampled tiles of
/// `manifest`. A release with no archive passes without a request.
pub fn audit_served_release(
    objects: &Objects,
    manifest: &Manifest,
    url: &str,
) -> Result<RemoteAuditSummary> {
    let Some(archive_key) = &manifest.archive else { return Ok(RemoteAuditSummary::default()) };
    let agent = HttpAgent::new(REQUEST_TIMEOUT, REQUEST_TIMEOUT);
    let server = TileServer { agent, url };
    server.check_tile_json(manifest)?;
    let mut file = objects.open(archive_key)?;
    server.check_ranges(manifest, &mut file)?;
    let tile_counts = server.check_tiles(&manifest.name(), &Archive::open(file)?)?;
    Ok(RemoteAuditSummary { range_count: RANGE_COUNT, ..tile_counts })
}

struct TileServer<'a> {
    agent: HttpAgent,
    /// The base URL. It may contain credentials, so no error message includes it.
    url: &'a str,
}

struct Response {
    status: u16,
    is_gzipped: bool,
    body: Vec<u8>,
}

impl TileServer<'_> {
    fn check_tile_json(&self, manifest: &Manifest) -> Result<()> {
        let name = manifest.name();
        let summary = &manifest.summary;
        let Response { status, body, .. } = self.get(&name, header::ACCEPT, "application/json")?;
        ensure!(
            status == 200,
            "the server returned status {status} for /tiles/{name}, expected 200"
        );
        let tile_json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        ensure!(
            tile_json["minzoom"] == summary.min_zoom && tile_json["maxzoom"] == summary.max_zoom,
            "the server's TileJSON has zoom levels {} to {}, expected {} to {}",
            tile_json["minzoom"],
            tile_json["maxzoom"],
            summary.min_zoom,
            summary.max_zoom
        );
        Ok(())
    }

    /// Compares evenly spaced byte ranges, from the start of the archive `file` to its end.
    fn check_ranges(&self, manifest: &Manifest, file: &mut File) -> Result<()> {
        let path = format!("{}.pmtiles", manifest.name());
        let archive_bytes = manifest.summary.bytes;
        let length = RANGE_BYTES.min(archive_bytes);
        let mut stored = vec![0; length as usize];
        for index in 0..RANGE_COUNT {
            let start = (archive_bytes - length) * index / (RANGE_COUNT - 1);
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut stored)?;
            let range = format!("bytes={start}-{}", start + length - 1);
            let Response { status, body, .. } = self.get(&path, header::RANGE, &range)?;
            ensure!(status == 206, "the server returned status {status} for {range}, expected 206");
            ensure!(body == stored, "the server's {range} are not the stored ones");
        }
        Ok(())
    }

    /// Compares the first tile of sampled directory entries, and the tile that follows each entry.
    fn check_tiles(&self, name: &str, archive: &Archive) -> Result<RemoteAuditSummary> {
        let mut summary = RemoteAuditSummary::default();
        let entries = archive.read_entries()?;
        let sampled = entries.iter().step_by(entries.len().div_ceil(MAX_SAMPLED_ENTRIES).max(1));
        for id in
            sampled.flat_map(|entry| [entry.first_id, entry.first_id + u64::from(entry.count)])
        {
            let tile = Tile::from_id(id)
                .with_context(|| format!("tile ID {id} is beyond the highest zoom level"))?;
            let Response { status, is_gzipped, body } =
                self.get(&format!("{name}/{tile}"), header::ACCEPT_ENCODING, "gzip")?;
            if let Some(stored) = archive.read_tile(tile)? {
                let expected = if is_gzipped { stored } else { gunzip(&stored)? };
                ensure!(
                    status == 200 && body == expected,
                    "the server's tile {tile} is not the stored one"
                );
                summary.tile_count += 1;
            } else {
                ensure!(
                    status == 204,
                    "the server returned status {status} for the empty tile {tile}, expected 204"
                );
                summary.empty_tile_count += 1;
            }
        }
        Ok(summary)
    }

    /// Requests `/tiles/{path}` with one header.
    fn get(&self, path: &str, header_name: HeaderName, header_value: &str) -> Result<Response> {
        let send_request = || {
            let url = format!("{}/tiles/{path}", self.url.trim_end_matches('/'));
            let mut response = self.agent.get(&url, &[(header_name, header_value)])?;
            let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?;
            Ok(Response {
                status: response.status().as_u16(),
                is_gzipped: response.headers().contains_key(header::CONTENT_ENCODING),
                body,
            })
        };
        send_request().map_err(|error: anyhow::Error| {
            anyhow!("the request for /tiles/{path} failed: {error}")
        })
    }
}
