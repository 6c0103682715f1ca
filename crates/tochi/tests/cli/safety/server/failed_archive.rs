//! A missing or damaged archive fails only its own layer.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, Server, build_house, build_rectangle};

on_both_engines! {
    a_missing_or_truncated_archive_fails_only_its_layer_until_restored,
    an_archive_damaged_while_open_fails_only_its_layer_until_restored,
}

const TSUNAMI_TILE: &str = "/tiles/tsunami/12/3635/1608";

/// Polls `condition` until it is true. The timeout only prevents a failing test from hanging.
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_mins(1),
            "timed out waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Ingests a tsunami zone, and returns the path of its archive.
pub fn ingest_tsunami(sandbox: &Sandbox) -> PathBuf {
    let mut ring = build_rectangle(0.0, 0.0, 500.0, 500.0);
    ring.push(ring[0]);
    let zone = json!({
        "type": "Feature",
        "geometry": { "type": "Polygon", "coordinates": [ring] },
        "properties": { "A40_001": "茨城県", "A40_002": "08", "A40_003": "5m以上～10m未満" },
    });
    let collection = json!({ "type": "FeatureCollection", "features": [zone] });
    sandbox.write("A40-16_08.geojson", collection.to_string());
    sandbox.run_ok(&["ingest", "A40-16_08.geojson"]);
    let files = walkdir::WalkDir::new(sandbox.path("tochi-data/layers/tsunami"));
    let mut paths = files.into_iter().map(|file| file.unwrap().into_path());
    paths.find(|path| path.extension().is_some_and(|extension| extension == "pmtiles")).unwrap()
}

fn assert_only_tsunami_fails(server: &Server, id: &str) {
    for path in [TSUNAMI_TILE, "/tiles/tsunami", "/tiles/tsunami.pmtiles"] {
        let response = server.get(path, &[]);
        assert_eq!(response.status(), 503, "{path}");
        assert_eq!(response.headers()["cache-control"], "no-store", "{path}");
        assert!(String::from_utf8_lossy(response.body()).contains("tochi layer mend tsunami"));
    }
    for path in ["/", "/tiles/buildings", "/tiles/buildings/13/7270/3216", &format!("/assets/{id}")]
    {
        assert_eq!(server.get(path, &[]).status(), 200, "{path}");
    }
    // The style must keep the source, or a client could not detect that the layer has failed.
    assert!(server.get_json("/style.json")["sources"]["tsunami"]["tiles"].is_array());
    let metrics = server.get_text("/metrics");
    assert!(metrics.contains(r#"tochi_layer_archive_failed{layer="tsunami"} 1"#), "{metrics}");
    assert!(metrics.contains(r#"tochi_layer_archive_failed{layer="buildings"} 0"#), "{metrics}");
}

fn assert_recovers(server: &Server, archive: &[u8]) {
    wait_until("the layer recovers", || {
        server.get_text("/metrics").contains(r#"tochi_layer_archive_failed{layer="tsunami"} 0"#)
    });
    assert_eq!(server.get(TSUNAMI_TILE, &[]).status(), 200);
    assert_eq!(server.get("/tiles/tsunami.pmtiles", &[]).body(), archive);
}

fn a_missing_or_truncated_archive_fails_only_its_layer_until_restored(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    let path = ingest_tsunami(sandbox);
    let archive = std::fs::read(&path).unwrap();
    for remaining in [None, Some(&archive[..archive.len() / 2])] {
        std::fs::remove_file(&path).unwrap();
        if let Some(bytes) = remaining {
            std::fs::write(&path, bytes).unwrap();
        }
        let server = sandbox.start_server("serve");
        assert_only_tsunami_fails(&server, &sandbox.get_asset_id("plateau:11999-bldg-1"));
        std::fs::write(&path, &archive).unwrap();
        assert_recovers(&server, &archive);
    }
}

fn an_archive_damaged_while_open_fails_only_its_layer_until_restored(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    let path = ingest_tsunami(sandbox);
    let archive = std::fs::read(&path).unwrap();
    let server = sandbox.start_server("serve");
    server.get_text("/tiles/tsunami");
    std::fs::write(&path, b"").unwrap();
    assert_only_tsunami_fails(&server, &sandbox.get_asset_id("plateau:11999-bldg-1"));
    // A repair creates a new file, which the server's open descriptor does not refer to.
    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, &archive).unwrap();
    assert_recovers(&server, &archive);
}
