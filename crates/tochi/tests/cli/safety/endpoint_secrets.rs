//! A secret in the URL of an endpoint is neither published nor logged.

use tochi_sample::{ksj, landuse};

use crate::support::engine::on_both_engines;
use crate::support::harness::Sandbox;
use crate::support::mirror::{Fault, Mirror};

on_both_engines! {
    a_secret_in_an_endpoint_appears_in_no_citation_or_message,
    a_secret_in_a_citation_that_is_already_stored_is_not_served,
}

const GATHER_ARGS: [&str; 4] = ["gather", "架空市", "--source", "plateau,osm,landuse"];

fn start_mirror(sandbox: &Sandbox) -> Mirror {
    let mirror = Mirror::start_with_town(sandbox);
    let cells = landuse::list_cells("5439".parse().unwrap(), 400..410, 0..10);
    let cells: Vec<_> = cells.into_iter().map(|cell| (cell, "0100")).collect();
    mirror.put_layer(
        "L03-b-2021",
        ksj::OPEN_TERMS,
        &[(2021, &crate::layers::landuse::build_landuse_zip(2021, &cells))],
    );
    mirror
}

/// Returns the output of every command and route that includes citations.
fn collect_cited_outputs(sandbox: &Sandbox) -> Vec<String> {
    let id = sandbox.get_asset_id("osm:way/1");
    let server = sandbox.start_server("serve");
    let outputs = vec![
        sandbox.run_ok(&["show", &id]),
        sandbox.run_ok(&["show", &id, "--history", "--json"]),
        sandbox.run_ok(&["at", &id, "--json"]),
        sandbox.run_ok(&["address", "架空市本町", "--json"]),
        server.get_text(&format!("/assets/{id}")),
        server.get_text(&format!("/api/buildings/{id}")),
        server.get_text(&format!("/api/at/{id}")),
    ];
    for output in &outputs {
        assert!(output.contains("http://127.0.0.1:"), "{output}");
    }
    assert!(outputs[2].contains("/L03-b-21_5439"), "{}", outputs[2]);
    outputs
}

fn a_secret_in_an_endpoint_appears_in_no_citation_or_message(sandbox: &Sandbox) {
    let mirror = start_mirror(sandbox);
    let settings = String::from_utf8(sandbox.read("tochi-data/tochi.toml")).unwrap();
    let secret_url = mirror.url.replace("//", "//SECRET1:SECRET2@") + "/SECRET3";
    sandbox.write("tochi-data/tochi.toml", settings.replace(&mirror.url, &secret_url));

    mirror.inject_fault(
        "/overpass",
        5,
        &Fault::ReplaceBody(br#"{"error": "no route /SECRET3/overpass"}"#.into()),
    );
    let failure = sandbox.run(&GATHER_ARGS);
    assert!(failure.code == 3 && failure.stderr.contains("no route"), "{}", failure.stderr);
    let mut outputs = vec![failure.stdout, failure.stderr, sandbox.run(&["job", "list"]).stdout];
    assert!(mirror.take_requests("/overpass")[0].target.starts_with("/SECRET3/overpass?"));

    sandbox.run_ok(&["job", "retry"]);
    outputs.extend(collect_cited_outputs(sandbox));
    outputs.extend(sandbox.query_texts("SELECT url FROM retrievals"));
    for output in outputs {
        assert!(!output.contains("SECRET"), "{output}");
    }
    sandbox.run_ok(&["audit"]);
}

fn a_secret_in_a_citation_that_is_already_stored_is_not_served(sandbox: &Sandbox) {
    let _mirror = start_mirror(sandbox);
    sandbox.run_ok(&GATHER_ARGS);
    // Rewrite the URLs to the unredacted form that version 0.1.0 stored.
    for (table, column) in [("citations", "url"), ("retrievals", "url"), ("releases", "manifest")] {
        sandbox.allow_updates(table);
        let sql = format!(
            "UPDATE {table} SET {column} = REPLACE({column}, '/.../', '/SECRET/') WHERE {column} LIKE '%/.../%'"
        );
        assert!(sandbox.execute_sql(&sql).unwrap() > 0, "{table}");
    }
    for output in collect_cited_outputs(sandbox) {
        assert!(!output.contains("SECRET"), "{output}");
    }
    sandbox.run_ok(&["audit"]);
}
