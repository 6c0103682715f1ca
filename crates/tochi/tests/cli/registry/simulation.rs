//! Seeded simulation: applies random source changes, runs jobs in random order with injected
//! faults, and checks the invariants of asset IDs, the feed and page history.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};
use tochi_model::{AssetId, Instant, WorkerId};
use tochi_pipeline::{Context, Ingest, IngestOptions, Run, Worker, dead_letters};
use tochi_query::buildings::feed::{ChangeKind, FeedEntry};
use tochi_query::buildings::pages::BuildingRef;
use tochi_query::buildings::{current, feed, pages};
use tochi_query::render::view::PageView;
use tochi_sample::citygml::Building;
use tochi_sample::osm;
use tochi_store::Store;
use tochi_store::queue::{self, Lease};

use crate::operations::queue::create_worker_without_backoff;
use crate::registry::publishing::add_photo;
use crate::support::engine::{SilentProgress, on_both_engines};
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_shop_node, build_way};

const LOT_COUNT: usize = 16;
const STEP_COUNT: usize = 45;

/// Returns the south-west corner of `lot` in metres. The lots straddle two mesh borders, and some
/// have their centre almost on a border.
fn get_lot_origin(lot: usize) -> [f64; 2] {
    [lot % 4, lot / 4].map(|index| index as f64 * 20.0 - 45.1)
}

/// The expected contents of each source, by lot.
#[derive(Default)]
struct Town {
    plateau_buildings: BTreeMap<usize, Building>,
    /// The ID of each OSM way, and its offset from the lot in metres.
    osm_ways: BTreeMap<usize, (i64, f64)>,
    shops: BTreeSet<usize>,
    /// The asset ID that each PLATEAU building must keep. An entry is removed when a change may
    /// legitimately give the building a new ID.
    expected_ids: BTreeMap<usize, AssetId>,
    /// The lots whose PLATEAU building has changed since the queue was last drained.
    changed_lots: BTreeSet<usize>,
    /// The `[from, to]` lots of each move since the queue was last drained.
    moves: Vec<[usize; 2]>,
    last_number: u32,
    day: usize,
}

impl Town {
    fn apply_random_change(&mut self, rng: &mut Rng) {
        let lot = rng.usize(..LOT_COUNT);
        let other_lot = rng.usize(..LOT_COUNT);
        self.last_number += 1;
        let new_building =
            build_house(self.last_number, get_lot_origin(lot)[0], get_lot_origin(lot)[1]);
        match rng.u8(..10) {
            // Added, renumbered or rebuilt.
            0 | 1 => {
                let built = Some(rng.u16(1..3) * 20 + 1960);
                let old = self.plateau_buildings.insert(lot, Building { built, ..new_building });
                if old.is_none_or(|old| old.built != built) || !self.changed_lots.insert(lot) {
                    self.invalidate_expected_id(lot);
                }
            }
            2 | 3 => drop(self.osm_ways.insert(lot, (self.last_number.into(), 0.3))),
            // Moving an outline onto a surveyed lot or off one is a merge or a split.
            4 | 5 => {
                let moved = self
                    .osm_ways
                    .keys()
                    .copied()
                    .nth(other_lot % self.osm_ways.len().max(1))
                    .and_then(|from| self.osm_ways.remove(&from));
                self.osm_ways
                    .extend(moved.map(|(id, _)| (lot, (id, [0.3, 0.3, 6.0][rng.usize(..3)]))));
            }
            6 => {
                // A move to a lot that had a building, or from one that gets another, is a renumbering.
                let is_simple_move = !self.plateau_buildings.contains_key(&lot)
                    && !self.changed_lots.contains(&lot)
                    && !self.changed_lots.contains(&other_lot);
                let id = self.expected_ids.get(&other_lot).copied().filter(|_| is_simple_move);
                self.invalidate_expected_id(lot);
                self.invalidate_expected_id(other_lot);
                self.expected_ids.extend(id.map(|id| (lot, id)));
                self.moves.push([other_lot, lot]);
                let moved = self.plateau_buildings.remove(&other_lot);
                self.plateau_buildings.extend(
                    moved.map(|moved| {
                        (lot, Building { footprint: new_building.footprint, ..moved })
                    }),
                );
            }
            7 => self
                .plateau_buildings
                .values_mut()
                .take(2)
                .for_each(|building| building.name = Some(format!("館{lot}"))),
            8 => {
                self.plateau_buildings.remove(&lot);
                self.osm_ways.remove(&other_lot);
                self.invalidate_expected_id(lot);
            }
            _ => self.shops = &self.shops ^ &[lot].into(),
        }
    }

    fn invalidate_expected_id(&mut self, lot: usize) {
        self.changed_lots.insert(lot);
        for &[from, to] in self.moves.iter().filter(|lots| lots.contains(&lot)) {
            self.expected_ids.retain(|&lot, _| lot != from && lot != to);
        }
        self.expected_ids.remove(&lot);
    }

    /// Asserts that renamed, renumbered and moved buildings kept their IDs. The queue must be drained.
    fn assert_stable_ids(&mut self, store: &Store) {
        let resolve = |reference| {
            store.db.read(|tx| pages::find_page(tx, &reference, None)).unwrap().unwrap().id
        };
        for (&lot, building) in &self.plateau_buildings {
            let current_id = resolve(BuildingRef::Record(format!("plateau:{}", building.id)));
            if let Some(previous_id) = self.expected_ids.insert(lot, current_id) {
                assert_eq!(
                    resolve(BuildingRef::Id(previous_id)),
                    current_id,
                    "{} on lot {lot}",
                    building.id
                );
            }
        }
        (self.changed_lots, self.moves) = Default::default();
    }

    /// Enqueues both sources as a new edition, or with `is_correction` as a correction of the last
    /// one. With `is_damaged`, the OSM file is truncated.
    fn ingest(&mut self, sandbox: &Sandbox, store: &Store, is_correction: bool, is_damaged: bool) {
        self.day += usize::from(!is_correction);
        let dataset = sandbox
            .write_dataset(2020, &self.plateau_buildings.values().cloned().collect::<Vec<_>>());
        let build_outline = |(&lot, &(id, offset)): (&usize, &(i64, f64))| {
            build_way(
                id,
                build_rectangle(
                    get_lot_origin(lot)[0] + offset,
                    get_lot_origin(lot)[1],
                    10.0,
                    10.0,
                ),
                &[],
            )
        };
        let shops = self.shops.iter().map(|&lot| {
            build_shop_node(
                lot as i64 + 1,
                get_lot_origin(lot)[0] + 7.0,
                get_lot_origin(lot)[1] + 5.0,
                "店",
            )
        });
        let extra_xml = r#"<bounds minlon="139.49" minlat="35.99" maxlon="139.51" maxlat="36.01"/>"#
            .to_owned() + &shops.collect::<String>();
        let xml = osm::encode_xml(
            &self.osm_ways.iter().map(build_outline).collect::<Vec<_>>(),
            &extra_xml,
        )
        .unwrap();
        // Remove the timestamps, so that only `edition` dates the file.
        let xml = xml.replace(&format!(r#" timestamp="{}""#, osm::EXTRACTED.0), "");
        sandbox.write("map.osm", if is_damaged { xml.replace("</osm>", "") } else { xml });
        let edition = format!("2020-{}-{}", self.day / 28 + 1, self.day % 28 + 1).parse().ok();
        let options = IngestOptions { edition, is_complete: true, ..IngestOptions::default() };
        let ingest = Ingest::plan(
            &[sandbox.path(&dataset), sandbox.path("map.osm")],
            &options,
            store.data_directory(),
            &tochi_sources::RecipeCatalog::default(),
        );
        ingest.unwrap().enqueue(&Context::new(store, &SilentProgress)).unwrap();
    }
}

/// A client that follows the change feed.
#[derive(Default)]
struct FeedReader {
    cursor: tochi_model::FeedCursor,
    latest: BTreeMap<String, FeedEntry>,
    /// Each page as of the time of its feed entry.
    pages: Vec<(AssetId, Instant, Value)>,
    kinds: BTreeSet<&'static str>,
}

fn read_page(store: &Store, id: AssetId, known_at: Option<Instant>) -> Value {
    let page = store.db.read(|tx| pages::find_page(tx, &BuildingRef::Id(id), known_at)).unwrap();
    let page = page
        .unwrap_or_else(|| panic!("{id} was published, and does not resolve"))
        .filter_as_of(None)
        .unwrap();
    let mut view = json!(PageView::new(&page).unwrap());
    view["missing_sources"].take();
    view
}

impl FeedReader {
    fn read_and_verify(&mut self, store: &Store) {
        let changes = store
            .db
            .read(|tx| feed::list_changes_after(tx, self.cursor, feed::MAX_ENTRY_LIMIT))
            .unwrap()
            .unwrap();
        self.cursor = changes.next;
        for entry in changes.changes {
            let previous = self.latest.get(&entry.id.to_string());
            assert!(
                previous.is_none_or(
                    |previous| !previous.retired && previous.recorded_at < entry.recorded_at
                ),
                "{entry:?}"
            );
            assert!(
                previous.is_some()
                    || !matches!(entry.kind, ChangeKind::Changed | ChangeKind::Merged),
                "{entry:?}"
            );
            assert!(
                previous.is_none() || entry.kind != ChangeKind::Created,
                "an asset ID was allocated twice: {entry:?}"
            );
            self.kinds.insert(entry.kind.name());
            self.pages.push((
                entry.id,
                entry.recorded_at,
                read_page(store, entry.id, Some(entry.recorded_at)),
            ));
            self.latest.insert(entry.id.to_string(), entry);
        }
        let mut active_count = 0;
        for entry in self.latest.values() {
            let redirects = std::iter::successors(Some(entry), |entry| {
                (entry.kind == ChangeKind::Merged)
                    .then(|| &self.latest[&entry.other.unwrap().to_string()])
            });
            let target = redirects.last().unwrap();
            let (.., replayed) = self.pages.iter().rfind(|(id, ..)| *id == target.id).unwrap();
            assert_eq!(&read_page(store, entry.id, None), replayed);
            active_count += u64::from(target.id == entry.id && replayed["gone"] == false);
        }
        assert_eq!(store.db.read(current::count_buildings).unwrap(), active_count);
    }
}

/// Claims jobs and executes some in random order. The others stay in `leases`, and may never run.
fn run_random_jobs(worker: &Worker<'_>, leases: &mut Vec<Lease>, rng: &mut Rng) {
    for _ in 0..rng.usize(..14) {
        let publish_batch_size = rng.i64(1..4);
        let batch_size = |kind: &str| if kind == "publish" { publish_batch_size } else { 1 };
        leases.extend(
            worker
                .context()
                .store
                .db
                .write(|tx| {
                    queue::claim_jobs(
                        tx,
                        tochi_model::WorkerId(1),
                        &(0..i64::MAX),
                        tx.now()?,
                        worker.policy(),
                        batch_size,
                    )
                })
                .unwrap(),
        );
        if !leases.is_empty() && rng.u8(..5) > 0 {
            worker.execute_lease(&leases.swap_remove(rng.usize(..leases.len()))).unwrap();
        }
    }
}

/// Runs one random history, and returns the kinds of change that appeared in the feed.
fn run_scenario(sandbox: &Sandbox, seed: u64) -> BTreeSet<&'static str> {
    let store = sandbox.open_store();
    let mut rng = Rng::with_seed(seed);
    let mut town = Town::default();
    let mut reader = FeedReader::default();
    let mut leases = Vec::new();
    let worker = create_worker_without_backoff(&store, 2);
    for step in 0..STEP_COUNT {
        (0..3).for_each(|_| town.apply_random_change(&mut rng));
        town.ingest(sandbox, &store, rng.u8(..5) == 0, rng.u8(..8) == 0);
        match rng.u8(..8) {
            // Simulate a crash. The old lease holders finish their jobs after expiry.
            0 => worker.reclaim_expired_leases(WorkerId(2)).unwrap(),
            1 => {
                let table = ["feed", "building_versions", "record_versions"][rng.usize(..3)];
                sandbox.inject_insert_failure(table, "1 = 1");
                run_random_jobs(&worker, &mut leases, &mut rng);
                sandbox.clear_insert_failure(table);
            }
            2 => drop(store.db.write(|tx| dead_letters::retry_dead_letters(tx, &[])).unwrap()),
            3 if reader.cursor > tochi_model::FeedCursor::START => {
                _ = add_photo(&store, 1, &step.to_string())
            }
            4 | 5 => {
                worker.drain().unwrap();
                town.ingest(sandbox, &store, true, false);
                worker.drain().unwrap();
                town.assert_stable_ids(&store);
            }
            _ => {}
        }
        run_random_jobs(&worker, &mut leases, &mut rng);
        reader.read_and_verify(&store);
    }
    worker.drain().unwrap();
    town.ingest(sandbox, &store, false, false);
    worker.drain().unwrap();
    reader.read_and_verify(&store);
    for (id, recorded_at, expected_page) in &reader.pages {
        assert_eq!(&read_page(&store, *id, Some(*recorded_at)), expected_page, "history changed");
    }

    // The running totals must be correct for any order of admissions.
    for (source, expected_count) in
        [("plateau", town.plateau_buildings.len()), ("osm", town.osm_ways.len() + town.shops.len())]
    {
        let totals =
            sandbox.query_texts(&format!("SELECT totals FROM totals WHERE source = '{source}'"));
        let counts = serde_json::from_str::<Value>(&totals[0]).unwrap()["counts"].take();
        assert_eq!(
            counts.as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>(),
            expected_count as u64,
            "{source}, seed {seed}"
        );
    }

    let fresh = Sandbox::new();
    town.ingest(&fresh, &fresh.open_store(), false, false);
    fresh.run_ok(&["worker", "--until-idle"]);
    assert!(
        sandbox.export_buildings_without_ids() == fresh.export_buildings_without_ids(),
        "seed {seed}"
    );
    for feature in sandbox.export_buildings() {
        let properties = &feature["properties"];
        for record in properties["records"].as_array().unwrap() {
            let reference = record.as_str().unwrap().parse().unwrap();
            let page = store.db.read(|tx| pages::find_page(tx, &reference, None)).unwrap().unwrap();
            assert_eq!(json!(page.id), properties["id"], "seed {seed}: {record}");
        }
    }
    sandbox.run_ok(&["audit"]);
    reader.kinds
}

fn random_histories_preserve_the_invariants(sandbox: &Sandbox) {
    let seed_count = std::env::var("TOCHI_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    let kinds: BTreeSet<_> =
        (0..seed_count).flat_map(|seed| run_scenario(&sandbox.create_sibling(), seed)).collect();
    assert_eq!(kinds, ChangeKind::ALL.map(ChangeKind::name).into());
}

on_both_engines! {
    random_histories_preserve_the_invariants,
}
