//! The `buildings` layer credits the sources of what it shows.

use tochi_sample::citygml::Building;
use tochi_sample::enrichers;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

on_both_engines! { the_tiles_credit_exactly_the_sources_of_their_values, }

fn the_tiles_credit_exactly_the_sources_of_their_values(sandbox: &Sandbox) {
    let assert_credits = |expected: &[&str]| {
        sandbox.run_ok(&["export", "buildings", "-fo", "out.pmtiles"]);
        let archive = std::fs::File::open(sandbox.path("out.pmtiles")).unwrap();
        let metadata =
            tochi_tiles::archive::Archive::open(archive).unwrap().read_metadata().unwrap();
        let server = sandbox.start_server("serve");
        let style = server.get_json("/style.json");
        for source in
            [&metadata, &server.get_json("/tiles/buildings"), &style["sources"]["buildings"]]
        {
            let attribution = source["attribution"].as_str().unwrap();
            let credited = ["PLATEAU", "OpenStreetMap", "Wikidata"]
                .into_iter()
                .filter(|name| attribution.contains(name));
            assert_eq!(credited.collect::<Vec<_>>(), expected, "{attribution}");
        }
    };
    // The second building is in another partition, which the later releases keep.
    let buildings = [
        Building { height_m: Some(9.0), ..build_house(1, 20.0, 20.0) },
        build_house(2, -50.0, 20.0),
    ];
    sandbox.ingest_plateau("2020", &buildings);
    // PLATEAU's outline takes precedence, and this way has no name or height to contribute.
    sandbox.ingest_osm(&[build_way(
        1,
        build_rectangle(20.0, 20.0, 10.0, 10.0),
        &[("wikidata", "Q1")],
    )]);
    assert_credits(&["PLATEAU"]);

    let item = enrichers::build_wikidata_row(
        "Q1",
        build_rectangle(25.0, 25.0, 0.0, 0.0)[0],
        &[("name", "甲ビル")],
    );
    sandbox.write("wikidata.json", enrichers::build_wikidata_response(&[item]));
    sandbox.run_ok(&["ingest", "wikidata.json"]);
    assert_eq!(sandbox.show_building("osm:way/1")["fields"]["name"]["source"], "wikidata");
    assert_credits(&["PLATEAU", "Wikidata"]);

    sandbox.ingest_osm(&[build_way(2, build_rectangle(200.0, 20.0, 10.0, 10.0), &[])]);
    assert_credits(&["PLATEAU", "OpenStreetMap", "Wikidata"]);
    sandbox.run_ok(&["audit"]);
}
