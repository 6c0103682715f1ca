//! Tests on the real download pages, code lists and boundaries of 国土数値情報 (KSJ).

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tochi_sample::ksj;
use tochi_sources::RecipeCatalog;
use tochi_sources::layers::fetch::Selection;
use tochi_sources::layers::fetch::ksj::DatasetPage;

use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::support::harness::{Sandbox, get_shared_path};
use crate::support::mirror::Mirror;

fn read_shared_file(path: &str) -> String {
    std::fs::read_to_string(get_shared_path(&format!("data/{path}"))).unwrap()
}

fn read_listing_page(name: &str) -> String {
    read_shared_file(&format!("listings/KsjTmplt-{name}.html"))
}

#[test]
#[ignore = "needs ../shared/data"]
fn each_real_page_has_the_documented_file_counts() {
    let source_notes = read_shared_file("listings/SOURCES.md");
    let mut page_count = 0;
    for line in source_notes.lines().filter_map(|line| line.strip_prefix("- `KsjTmplt-")) {
        let (name, _) = line.split_once(".html").unwrap();
        let DatasetPage { files, terms } = DatasetPage::parse(&read_listing_page(name)).unwrap();
        let distinct: BTreeSet<_> = files.iter().map(|file| &file.path).collect();
        assert!(
            line.contains(&format!(
                ": {} download calls, {} distinct paths",
                files.len(),
                distinct.len()
            )),
            "{name}: {} {}",
            files.len(),
            distinct.len()
        );
        assert!(
            line.contains(files[0].path.trim_start_matches("gml")) && !terms.is_empty(),
            "{name}"
        );
        // One file on page A33-2024 has the unparsable size "48.7.2MB".
        let incomplete_files =
            files.iter().filter(|file| file.is_offered && file.year.zip(file.bytes).is_none());
        assert_eq!(incomplete_files.count(), usize::from(name == "A33-2024"), "{name}");
        page_count += 1;
    }
    assert_eq!(page_count, 13);

    let select_downloads = |layer: &str, name, years| {
        let recipe = &RecipeCatalog::default().get_by_name(layer).unwrap();
        DatasetPage::parse(&read_listing_page(name))
            .unwrap()
            .select_downloads(
                recipe,
                recipe.downloads.last().unwrap(),
                &Selection { years, ..Selection::default() },
            )
            .unwrap()
    };
    let counts = [1976, 1987, 1991, 1997, 2006, 2009, 2014, 2016, 2021]
        .map(|year| select_downloads("landuse", "L03-b-2021", Some(year..=year)).len());
    assert_eq!(counts, [168, 168, 167, 167, 180, 175, 175, 175, 176]);
    let boundaries = select_downloads("boundaries", "N03-2025", None);
    assert!(
        boundaries.len() == 47
            && boundaries
                .iter()
                .all(|file| file.request.name.starts_with("N03-20250101_")
                    && file.restriction.is_none())
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn watch_finds_the_2021_page_at_its_new_url_and_no_code_list_changes() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let file = build_landuse_zip(2016, &build_cell_block(2016, "5339", 0));
    let current = read_listing_page("L03-b-2021");
    // Reconstruct the page from before the 2021 edition.
    let old_rows: Vec<_> =
        current.split_inclusive("</tr>").filter(|row| !row.contains("L03-b-21_")).collect();
    mirror.put("/KsjTmplt-L03-b.html", old_rows.concat());
    mirror.put("/KsjTmplt-L03-b-2021.html", current.clone());
    mirror.put("/gml_datalist.html", ksj::build_index_page(&["L03-b", "L03-b-u-2021", "L03-b_r"]));
    mirror.put(&file.0, file.1);
    for table in ["77", "88", "YY", "09"] {
        mirror.put(
            &format!("/LandUseCd-{table}.html"),
            std::fs::read(get_shared_path(&format!(
                "data/landuse/codelist/LandUseCd-{table}.html"
            )))
            .unwrap(),
        );
    }
    for list in ["Building_usage", "BuildingDetailAttribute_buildingStructureType"] {
        mirror.put(
            list,
            read_shared_file(&format!("plateau/27100_osaka-shi_city_2024/codelists/{list}.xml")),
        );
    }
    sandbox.run_ok(&["gather", "53394611", "--source", "landuse"]);
    sandbox.run_ok(&["ingest", &get_shared_path("data/plateau/27100_osaka-shi_city_2024")]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));

    let index = read_shared_file("listings/master_index_2025-06.csv");
    mirror.put(
        "/gml_datalist.html",
        ksj::build_index_page(
            &index.lines().filter_map(|line| line.split(',').next()).collect::<Vec<_>>(),
        ),
    );
    let findings = sandbox.run_json(&["watch", "check"])["findings"].take();
    assert_eq!(
        findings[0]["summary"],
        "landuse@2021: new or changed files: 1 (L03-b-21_5339-jgd2011_GML.zip)"
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_boundaries_pass_validation_and_locate_a_real_osm_extract() {
    let sandbox = Sandbox::new();
    let boundaries_path = get_shared_path("data/ksj/boundaries/municipalities_2021_1pct.geojson");
    sandbox.assert_failure(&["ingest", &boundaries_path, "--as", "boundaries"], &["--edition"]);
    let get_area_diffs = |report: Value| report["diff"][0]["areas"].clone();
    assert_eq!(
        sandbox.run_json(&["ingest", &boundaries_path, "--as", "boundaries", "--edition", "2021"])
            ["releases"][0]["partitions"],
        47
    );
    let newer = get_area_diffs(sandbox.run_json(&[
        "ingest",
        &get_shared_path("data/ksj/N03-20230101_08_GML.zip"),
        &get_shared_path("data/ksj/N03-20240101_16.geojson"),
        "--scope",
        "8,16",
    ]));
    assert_eq!([&newer["08"]["after"], &newer["16"]["after"]], [220, 59]);
    let map = get_area_diffs(
        sandbox.run_json(&["ingest", &get_shared_path("data/osm/ota_53392547.osm")]),
    );
    assert!(map.as_object().unwrap().keys().all(|code| code == "13" || code == "14"), "{map}");
    sandbox.run_ok(&["audit"]);
}
