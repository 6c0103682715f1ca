//! An incremental release renders only changed tiles, and equals a full build.

use std::sync::Mutex;

use tochi_pipeline::{Context, Progress, Stage, Worker};
use tochi_sample::citygml::Building;
use tochi_sample::{ksj, landuse};

use crate::layers::landuse::build_landuse_zip;
use crate::layers::releases::list_files;
use crate::support::harness::{Sandbox, build_house, build_rectangle};

/// Records how many tiles, or bytes of features, a release renders.
struct RenderCounter(Mutex<u64>);

impl Progress for RenderCounter {
    fn update(&self, stage: Stage, _: u64, total: u64) {
        if matches!(stage, Stage::Tile | Stage::Draw) {
            *self.0.lock().unwrap() = total;
        }
    }
    fn print_message(&self, _: &str) {}
}

/// Ingests the directory `in` before and after a change, and compares the second release with a
/// full build. The second argument of `write_input` selects the changed input.
fn assert_incremental_build(layer: &str, write_input: impl Fn(&Sandbox, bool)) {
    let sandbox = Sandbox::new();
    let counter = RenderCounter(Mutex::default());
    let build_release = |is_changed| {
        write_input(&sandbox, is_changed);
        sandbox.run_ok(&["ingest", "in", "--enqueue-only"]);
        Worker::new(Context::new(&sandbox.open_store(), &counter)).drain().unwrap();
        *counter.0.lock().unwrap()
    };
    let [full_size, incremental_size] = [false, true].map(build_release);
    assert!(
        incremental_size < full_size * 2 / 3,
        "{layer}: rendered {incremental_size} of {full_size}"
    );
    let read_tiles = || {
        sandbox.run_ok(&["export", layer, "-fo", "out.pmtiles"]);
        let archive = tochi_tiles::archive::Archive::open(
            std::fs::File::open(sandbox.path("out.pmtiles")).unwrap(),
        )
        .unwrap();
        let ids = archive
            .read_entries()
            .unwrap()
            .into_iter()
            .flat_map(|entry| entry.first_id..entry.first_id + u64::from(entry.count));
        ids.map(|id| (id, archive.read_tile(tochi_tiles::Tile::from_id(id).unwrap()).unwrap()))
            .collect::<Vec<_>>()
    };
    let incremental_tiles = read_tiles();
    list_files(sandbox.path("tochi-data"), ".pmtiles")
        .iter()
        .try_for_each(std::fs::remove_file)
        .unwrap();
    sandbox.run_ok(&["layer", "mend", layer]);
    assert!(incremental_tiles == read_tiles(), "{layer}");
    sandbox.run_ok(&["audit"]);
}

#[test]
fn replacing_a_partition_renders_only_its_tiles_and_equals_a_full_build() {
    // Four meshes share a corner and one is distant. The change edits one mesh and adds another.
    for year in [1976, 2021] {
        assert_incremental_build("landuse", |sandbox, is_changed| {
            let meshes = [
                ("5339", 760, 760),
                ("5340", 0, 760),
                ("5439", 760, 0),
                ("3927", 0, 0),
                ("6441", 0, 0),
                ("5440", 0, 0),
            ];
            for (index, &(mesh, column, row)) in
                meshes[..5 + usize::from(is_changed)].iter().enumerate()
            {
                let cells =
                    landuse::list_cells(mesh.parse().unwrap(), column..column + 40, row..row + 40);
                let (name, bytes) = build_landuse_zip(
                    year,
                    &landuse::assign_classes(u64::from(is_changed && index == 0), year, cells),
                );
                sandbox.write(&format!("in/{name}"), bytes);
            }
        });
    }
    // The origin of the sample coordinates is a corner of second-order meshes.
    assert_incremental_build("buildings", |sandbox, is_changed| {
        let positions = [-12.0, 2.0, 30_000.0, 60_000.0]
            .into_iter()
            .flat_map(|x| [-12.0, 2.0, 30_000.0, 60_000.0].map(|y| [x, y]));
        let buildings = positions.zip(1..).map(|([x, y], number)| Building {
            height_m: (is_changed && number == 1).then_some(9.0),
            ..build_house(number, x, y)
        });
        sandbox.write("in/city.gml", tochi_sample::citygml::build_document(buildings));
    });
    assert_incremental_build("boundaries", |sandbox, is_changed| {
        for (code, x) in
            [("11201", 0.0), ("12201", 9000.0), ("40201", -800_000.0), ("41201", -900_000.0)]
        {
            let depth = if is_changed && x == 0.0 { 8000.0 } else { 9000.0 };
            let (name, bytes) =
                ksj::build_boundaries(2024, &[(code, build_rectangle(x, 0.0, 9000.0, depth))])
                    .unwrap();
            sandbox.write(&format!("in/{name}"), bytes);
        }
    });
}

#[test]
fn a_change_in_a_dense_mesh_rebuilds_only_its_partition_and_adjacent_meshes() {
    let sandbox = Sandbox::new();
    let mut buildings: Vec<_> = (0..32_400)
        .map(|index| {
            build_house(
                index,
                5.0 + 35.0 * f64::from(index % 180),
                5.0 + 35.0 * f64::from(index / 180),
            )
        })
        .collect();
    let ingest = |buildings: &[Building]| {
        sandbox.write(
            "11999_town_2020_citygml.zip",
            tochi_sample::citygml::build_dataset(buildings).unwrap(),
        );
        sandbox.run_ok(&["ingest", "11999_town_2020_citygml.zip"]);
        sandbox.query_int("SELECT COUNT(*) FROM revisions")
    };
    let before = ingest(&buildings);
    buildings[90 * 180 + 90].height_m = Some(77.0);
    assert_eq!(ingest(&buildings) - before, 9);
    let diff = sandbox.run_json(&["layer", "diff", "buildings"]);
    let list_partition_keys = |category: &str| {
        diff["partitions"][category].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(
        (list_partition_keys("replaced"), list_partition_keys("untouched").len()),
        (vec!["543904/11".to_owned()], 11)
    );
    sandbox.run_ok(&["audit"]);
}
