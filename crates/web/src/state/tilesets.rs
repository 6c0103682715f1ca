//! Tracks which releases are live and keeps their tile archives open, so that serving a tile needs
//! no database query.
//!
//! A [`Release`] is an immutable build of one edition of a layer, and it is live while it is the one
//! that is served. A past release stays reachable through its [pinned name](Tileset::pinned_name).

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::HeaderValue;
use axum_extra::headers::ETag;
use parking_lot::RwLock;
use tochi_geo::Point;
use tochi_model::ReleaseId;
use tochi_query::layers::Manifest;
use tochi_query::layers::reader::Release;
use tochi_query::{layers, site};
use tochi_store::{Objects, Store, Tx};

use super::AppState;
use super::archive::StoredArchive;
use super::scheduler::Queue;
use crate::error::Error;

/// The cached list of live releases is used without a query until it has this age.
const MAX_FRESH_AGE: Duration = Duration::from_millis(5);
/// An older list is still used up to this age, while another request refreshes it.
const MAX_STALE_AGE: Duration = Duration::from_millis(100);
/// The number of releases that stay open for their pinned URLs although they are no longer live.
const MAX_PAST_TILESETS: usize = 32;
const MONITOR_INTERVAL: Duration = Duration::from_secs(1);
/// The number of hexadecimal digits of the archive's SHA-256 in a pinned name.
const PINNED_HASH_LENGTH: usize = 12;

/// A release that has a tile archive.
pub struct Tileset {
    pub release: Arc<Release>,
    /// The layer with its edition, such as `landuse@2021`.
    pub name: String,
    /// The name in immutable URLs, with the release ID and a hash: `landuse@2021~12-9f86d081884c`.
    pub pinned_name: String,
    pub archive: StoredArchive,
    /// The attribution, as HTML.
    pub attribution: String,
    pub etag: ETag,
    pub etag_value: HeaderValue,
    /// The position at which the map opens. It is computed on first use, for the buildings only.
    pub initial_center: OnceLock<Option<Point>>,
}

/// The tilesets that are live at one moment.
#[derive(Default)]
pub struct LiveTilesets {
    /// Sorted by layer, and within a layer from the newest edition to the oldest.
    pub tilesets: Vec<Arc<Tileset>>,
    pub is_synthetic: bool,
    /// The releases that are no longer live, and have been opened for a pinned name.
    past_tilesets: RwLock<HashMap<ReleaseId, Arc<Tileset>>>,
}

/// The most recently loaded [`LiveTilesets`], and the time at which their query started.
#[derive(Default)]
pub struct LiveCache {
    live: RwLock<Option<(Arc<LiveTilesets>, Instant)>>,
    is_refreshing: AtomicBool,
}

impl LiveCache {
    /// Returns the cached tilesets whatever their age, or none before the first query.
    pub fn get_live(&self) -> Arc<LiveTilesets> {
        self.live.read().as_ref().map_or_default(|(live, _)| Arc::clone(live))
    }
}

impl Tileset {
    /// Opens the archive of `release`, or returns `None` if the release has none.
    fn open(release: Arc<Release>, store: &Store, is_synthetic: bool) -> Result<Option<Arc<Self>>> {
        let Some(key) = &release.manifest.archive else { return Ok(None) };
        let Manifest { spec, summary, .. } = &release.manifest;
        let name = release.manifest.name();
        let archive = StoredArchive::open(store, &name, key, summary.bytes)?;
        let archive_hash = Objects::parse_key_hash(key);
        let etag_text = format!("\"{archive_hash}\"");
        let attribution = if is_synthetic {
            site::SYNTHETIC_CREDIT.into()
        } else {
            layers::describe_archive(&spec.about, &spec.edition).attribution
        };
        let short_hash = archive_hash.get(..PINNED_HASH_LENGTH).unwrap_or_default();
        let pinned_name = format!("{name}~{}-{short_hash}", release.id);
        Ok(Some(Arc::new(Self {
            etag: etag_text.parse()?,
            etag_value: etag_text.try_into()?,
            release,
            name,
            pinned_name,
            archive,
            attribution,
            initial_center: OnceLock::new(),
        })))
    }

    pub fn manifest(&self) -> &Manifest {
        &self.release.manifest
    }

    fn has_name(&self, name: &str) -> bool {
        [&self.pinned_name, &self.name, &self.manifest().spec.layer]
            .iter()
            .any(|alias| *alias == name)
    }
}

impl AppState {
    /// Returns the live tilesets from the cache if they are recent enough, and otherwise loads
    /// them.
    pub(crate) async fn get_cached_live(self: &Arc<Self>) -> Result<Arc<LiveTilesets>, Error> {
        let cached = self.live_cache.live.read().clone();
        if let Some((live, queried_at)) = cached {
            let age = queried_at.elapsed();
            // The first request to find a stale list sets the flag and refreshes the list.
            let is_another_request_refreshing =
                || self.live_cache.is_refreshing.swap(true, Ordering::Relaxed);
            if age < MAX_FRESH_AGE || (age < MAX_STALE_AGE && is_another_request_refreshing()) {
                return Ok(live);
            }
        }
        self.load_live().await
    }

    /// Loads the live tilesets from the database, and updates the cache.
    pub(crate) async fn load_live(self: &Arc<Self>) -> Result<Arc<LiveTilesets>, Error> {
        let queried_at = Instant::now();
        self.read_in_queue(Queue::Releases, move |state, tx| state.refresh_live(tx, queried_at))
            .await
    }

    /// Reads which releases are live, and opens the new ones. `tx` must have begun after `queried_at`.
    fn refresh_live(&self, tx: &dyn Tx, queried_at: Instant) -> Result<Arc<LiveTilesets>> {
        let cached = self.live_cache.get_live();
        let is_synthetic = cached.is_synthetic || site::is_synthetic(tx)?;
        let mut tilesets = Vec::new();
        for release in self.layer_reader.list_live_releases(tx)? {
            match cached.tilesets.iter().find(|tileset| tileset.release.id == release.id) {
                Some(tileset) => tilesets.push(Arc::clone(tileset)),
                None => tilesets.extend(Tileset::open(release, &self.store, is_synthetic)?),
            }
        }
        // An open archive keeps its disk space after it is pruned, so any change to the live releases
        // closes the past ones.
        let is_unchanged = is_synthetic == cached.is_synthetic
            && tilesets.iter().map(Arc::as_ptr).eq(cached.tilesets.iter().map(Arc::as_ptr));
        let live = if is_unchanged {
            cached
        } else {
            Arc::new(LiveTilesets { tilesets, is_synthetic, past_tilesets: RwLock::default() })
        };
        let mut latest = self.live_cache.live.write();
        if latest.as_ref().is_none_or(|&(_, cached_at)| cached_at < queried_at) {
            *latest = Some((Arc::clone(&live), queried_at));
        }
        self.live_cache.is_refreshing.store(false, Ordering::Relaxed);
        Ok(live)
    }

    /// Refreshes the state of each archive periodically, so that the metrics are current and a
    /// repaired archive is served again even if no request arrives. It never returns.
    pub(crate) fn monitor_archives(&self) {
        loop {
            std::thread::sleep(MONITOR_INTERVAL);
            let queried_at = Instant::now();
            // The error is ignored, since `/ready` reports an unreachable database.
            drop(self.store.db.read(|tx| self.refresh_live(tx, queried_at)));
            let live = self.live_cache.get_live();
            // Close failed or missing past archives. The next request reopens one, or gets status 404.
            let past: Vec<_> = live.past_tilesets.read().values().cloned().collect();
            for tileset in past {
                let is_stored = |key| self.store.layers.contains(key).unwrap_or(true);
                if tileset.archive.is_failed()
                    || !tileset.manifest().archive.as_deref().is_some_and(is_stored)
                {
                    live.past_tilesets.write().remove(&tileset.release.id);
                }
            }
            for tileset in &live.tilesets {
                tileset.archive.retry_if_failed(&self.store.layers);
            }
        }
    }

    /// Finds a tileset by its layer (`landuse`), its name (`landuse@2021`) or its pinned name.
    pub(crate) async fn find_tileset(
        self: &Arc<Self>,
        live: &LiveTilesets,
        name: &str,
    ) -> Result<Arc<Tileset>, Error> {
        if let Some(tileset) = live.tilesets.iter().find(|tileset| tileset.has_name(name)) {
            return Ok(Arc::clone(tileset));
        }
        let make_not_found_error =
            || Error::not_found(format!("The layer {name} is not loaded, or has nothing to draw."));
        // A pinned name has the form `{name}~{release ID}-{hash}`.
        let id = name.split_once('~').and_then(|(_, pin)| pin.split('-').next()?.parse().ok());
        let tileset = self.find_past_tileset(live, id.ok_or_else(make_not_found_error)?).await?;
        tileset.filter(|tileset| tileset.pinned_name == name).ok_or_else(make_not_found_error)
    }

    /// Opens a release that is not live. Returns `None` if it is unknown, pruned or withdrawn.
    async fn find_past_tileset(
        self: &Arc<Self>,
        live: &LiveTilesets,
        id: ReleaseId,
    ) -> Result<Option<Arc<Tileset>>, Error> {
        let cached = live.past_tilesets.read().get(&id).cloned();
        if cached.is_some() {
            return Ok(cached);
        }
        let is_synthetic = live.is_synthetic;
        let opened = self.read(move |state, tx| {
            if !layers::is_servable(tx, id)? {
                return Ok(None);
            }
            let release = Release::load(tx, id)?;
            let objects = &state.store.layers;
            if !release.manifest.archive.as_ref().map_or(Ok(false), |key| objects.contains(key))? {
                return Ok(None);
            }
            Tileset::open(release.into(), &state.store, is_synthetic)
        });
        let Some(opened) = opened.await? else { return Ok(None) };
        let mut past = live.past_tilesets.write();
        if past.len() > MAX_PAST_TILESETS {
            past.clear();
        }
        Ok(Some(Arc::clone(past.entry(id).or_insert(opened))))
    }
}
