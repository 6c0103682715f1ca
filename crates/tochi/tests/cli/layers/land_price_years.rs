//! Every year of the `land-price` layer, in each of the publisher's formats.

use std::path::Path;

use serde_json::{Map, Value, json};
use tochi_sample::{ksj, pack};
use tochi_sources::layers::read_standalone;
use tochi_sources::{RecipeCatalog, detect_inputs};

use crate::support::harness::{Sandbox, build_rectangle};

const FIRST_YEAR: u16 = 1983;
const LAST_YEAR: u16 = 2026;

/// Each column's heading and value.
pub type Row = Vec<(String, String)>;

/// Returns the site's price in `year`, which is different in each year.
pub fn get_price(year: u16) -> u32 {
    u32::from(year) * 100
}

/// Returns the numbers of the columns with the municipality, lot, area, current use, use zone, rate of
/// change and price of 1983. A column that the year lacks has the number 0.
fn get_column_numbers(dataset: &str, year: u16) -> [u16; 7] {
    match (dataset, year) {
        ("L01", ..2014) | ("L02", ..2013) => [17, 19, 20, 21, 0, 0, 0],
        ("L01", ..2018) => [17, 19, 20, 21, 0, 0, 48],
        ("L01", ..2022) => [21, 23, 24, 25, 47, 0, 56],
        ("L01", ..2024) => [22, 24, 26, 27, 50, 7, 61],
        ("L01", _) => [1, 25, 27, 28, 51, 9, 62],
        (_, ..2017) => [17, 19, 20, 21, 0, 0, 46],
        (_, ..2021) => [21, 23, 24, 25, 45, 0, 54],
        (_, ..2026) => [20, 22, 24, 25, 46, 7, 55],
        _ => [20, 22, 24, 25, 47, 7, 56],
    }
}

/// Builds the row of a Shapefile or GeoJSON file, whose columns are numbered.
fn build_numbered_row(dataset: &str, year: u16) -> Row {
    let [attributes @ .., history] = get_column_numbers(dataset, year);
    let leading = if dataset == "L01" && year >= 2024 { [2, 3, 7, 8] } else { [1, 2, 5, 6] };
    let mut cells = vec!["false".to_owned(); 110];
    let leading_values =
        ["005".into(), "007".into(), year.to_string(), get_price(year).to_string()];
    let values = ["11201", "架空市1番", "150", "住宅,店舗", "近商", "1.5"].map(String::from);
    let prices = (FIRST_YEAR..=year).map(|past| get_price(past).to_string());
    let columns = (leading.into_iter().zip(leading_values))
        .chain(attributes.into_iter().zip(values))
        .chain((history..).zip(prices).filter(|_| history > 0));
    for (number, value) in columns {
        cells[usize::from(number)] = value;
    }
    let prefix = if year <= 2010 { "L01" } else { dataset };
    let numbered = cells.into_iter().enumerate().skip(1);
    numbered.map(|(number, cell)| (format!("{prefix}_{number:03}"), cell)).collect()
}

/// Returns the initial of the era of `year`, and the year within it.
fn split_era(year: u16, reiwa_from: u16) -> (char, u16) {
    match year {
        ..1989 => ('S', year - 1925),
        _ if year < reiwa_from => ('H', year - 1988),
        _ => ('R', year - 2018),
    }
}

/// Builds the row of a CSV file, whose headings changed in 2024.
fn build_csv_row(year: u16) -> Row {
    let year_text = year.to_string();
    let mut row = vec![("経度", "502200.000"), ("緯度", "129600.000"), ("地積", "150")];
    if year >= 2024 {
        row.extend([("行政区域コード", "11201"), ("番号用途区分", "005"), ("番号連番", "007")]);
        row.extend([("年度", &*year_text), ("所在・地番", "架空市1番"), ("住居表示", "_")]);
        row.extend([("利用現況", "住宅,店舗"), ("都市計画用途地域", "近商")]);
    } else {
        row.extend([("所在地コード", "11201"), ("用途", "005"), ("連番", "007")]);
        row.extend([("年次", &*year_text), ("利用の現況", "11000000000000000")]);
        row.push((if year >= 2022 { "所在並びに地番" } else { "住居表示" }, "架空市1番"));
        row.push(match year {
            ..2008 => ("用途地域", "0000000100000100000000"),
            2008..2018 => ("法規制", "0000000100000100000000000"),
            _ => ("用途区分", "近商"),
        });
    }
    row.extend((year >= 2021).then_some(("対前年変動率", "1.5")));
    let prices = (FIRST_YEAR..=year).map(|past| {
        let (initial, number) = split_era(past, if year >= 2024 { 2019 } else { 2020 });
        let heading = if year >= 2024 {
            format!("価格{initial}{number:02}")
        } else {
            format!("{initial}{number}価格")
        };
        (heading, get_price(past).to_string())
    });
    row.into_iter().map(|(heading, cell)| (heading.into(), cell.into())).chain(prices).collect()
}

pub fn format_geojson(rows: &[Row]) -> String {
    let to_feature = |row: &Row| {
        let properties: Map<_, _> =
            row.iter().map(|(name, cell)| (name.clone(), json!(cell))).collect();
        let geometry = json!({ "type": "Point", "coordinates": [139.5, 36.0] });
        json!({ "type": "Feature", "properties": properties, "geometry": geometry })
    };
    let features: Vec<_> = rows.iter().map(to_feature).collect();
    json!({ "type": "FeatureCollection", "features": features }).to_string()
}

fn format_csv(row: Row) -> String {
    let (headings, cells): (Vec<_>, Vec<_>) = row.into_iter().unzip();
    format!("{}\r\n\"{}\"\r\n", headings.join(","), cells.join("\",\""))
}

/// Builds the download of `year` with a Shapefile that has no `.prj`.
fn build_shapefile_zip(dataset: &str, year: u16) -> pack::File {
    let stem = format!("{dataset}-{:02}_11", year % 100);
    let suffix = match (dataset, year) {
        (_, 2012..) => "",
        ("L01", _) => "-g_LandPrice",
        _ => "-g_PrefectureLandPriceResearch",
    };
    let (headings, cells): (Vec<_>, Vec<_>) = build_numbered_row(dataset, year).into_iter().unzip();
    let columns: Vec<_> = headings.iter().map(|heading| (heading.as_str(), 16)).collect();
    let row = (build_rectangle(0.0, 0.0, 10.0, 10.0), cells);
    let member = pack::build_shapefile(&format!("{stem}{suffix}"), None, &columns, [row]);
    let format = if (dataset, year) == ("L02", 2014) { "" } else { "_GML" };
    ksj::build_zip_archive(&format!("{stem}{format}"), [member]).unwrap()
}

/// Detects and parses the file at `path`, and returns the text of `fields` for its only site.
pub fn read_site(recipes: &RecipeCatalog, path: &Path, fields: &str) -> Vec<String> {
    let files =
        detect_inputs(&[path.into()], None, None, Path::new("tochi-data"), recipes).unwrap();
    let [input] = &files.inputs[..] else { panic!("{} is not detected", path.display()) };
    let parsed = read_standalone(input.source.recipe().unwrap(), input).unwrap();
    let site = &parsed.partitions.values().next().unwrap().features[0];
    fields.split(' ').map(|field| site.get(field).unwrap().to_string()).collect()
}

/// Returns the `price_history` of `year` as JSON.
pub fn format_history(year: u16) -> String {
    let prices = (FIRST_YEAR..=year).map(|past| (past.to_string(), json!(get_price(past))));
    Value::Object(prices.collect()).to_string()
}

#[test]
fn each_year_of_both_datasets_is_read_in_each_format() {
    let sandbox = Sandbox::new();
    let recipes = RecipeCatalog::default();
    let fields = "kind municipality_code use_code serial year price_yen_m2 lot area_m2 current_use use_zone change_percent price_history";
    for (dataset, kind) in [("L01", "official"), ("L02", "survey")] {
        for year in FIRST_YEAR..=LAST_YEAR {
            let [.., zone_column, change_column, history_column] =
                get_column_numbers(dataset, year);
            let csv_year = match split_era(year, 2020) {
                ('R', _) => year.to_string(),
                (_, number) => format!("{number:02}"),
            };
            let geojson = format_geojson(&[build_numbered_row(dataset, year)]);
            for (name, bytes) in [
                build_shapefile_zip(dataset, year),
                (format!("{dataset}-{:02}_11.geojson", year % 100), geojson.into_bytes()),
                (
                    format!("{dataset}-{csv_year}P-2K_11.csv"),
                    format_csv(build_csv_row(year)).into_bytes(),
                ),
            ] {
                sandbox.write(&name, bytes);
                let is_csv = name.contains("P-2K");
                let expected = [
                    kind,
                    "11201",
                    "005",
                    "007",
                    &year.to_string(),
                    &get_price(year).to_string(),
                    "架空市1番",
                    "150",
                    "住宅,店舗",
                    if is_csv || zone_column > 0 { "近商" } else { "" },
                    if change_column > 0 { "1.5" } else { "" },
                    &if is_csv || history_column > 0 {
                        format_history(year)
                    } else {
                        String::new()
                    },
                ]
                .map(String::from);
                assert_eq!(read_site(&recipes, &sandbox.path(&name), fields), expected, "{name}");
            }
        }
    }
}

#[test]
fn a_year_without_a_history_is_published_and_reported() {
    let sandbox = Sandbox::new();
    sandbox.write_all([build_shapefile_zip("L01", 1983)]);
    sandbox.write("L02-58P-2K_11.csv", format_csv(build_csv_row(1983)));
    sandbox.run_ok(&["ingest", "L01-83_11_GML.zip", "L02-58P-2K_11.csv"]);
    assert_eq!(
        sandbox.export_table("land-price@1983", "kind price_history"),
        json!([["official", null], ["survey", { "1983": 198_300 }]])
    );
    sandbox.write("L01-84_11.geojson", format_geojson(&[build_numbered_row("L01", 1984)]));
    sandbox.run_ok(&["ingest", "L01-84_11.geojson"]);
    assert!(sandbox.run_ok(&["at", "36.0,139.5"]).contains("198,400"));
}

#[test]
fn a_history_that_ends_in_another_price_is_reported_or_held() {
    let sandbox = Sandbox::new();
    let row = build_numbered_row("L02", 2026);
    // Each price is one column further to the right.
    let mut moved = row.clone();
    for index in 55..99 {
        moved[index].1.clone_from(&row[index - 1].1);
    }
    moved[55].1 = "0".into();
    let write_sites = |moved_count| {
        let rows = [vec![moved.clone(); moved_count], vec![row.clone(); 20 - moved_count]].concat();
        sandbox.write("L02-26_11.geojson", format_geojson(&rows));
    };
    let mismatch = "price_history ends in 202500, and price_yen_m2 is 202600";
    write_sites(2);
    sandbox.assert_partial_failure(
        &["ingest", "L02-26_11.geojson"],
        &["columns have moved", mismatch],
    );
    write_sites(1);
    let report = sandbox.run_ok(&["ingest", "L02-26_11.geojson"]);
    assert!(report.contains(mismatch), "{report}");
}

#[test]
fn the_csv_of_2002_is_shifted_only_in_the_download_in_the_tokyo_datum() {
    let get_longitude = |version: &str| {
        let sandbox = Sandbox::new();
        let member = ("L01-14P-2K_11.csv".to_owned(), format_csv(build_csv_row(2002)).into_bytes());
        let name = format!("L01-14P-11-{version}.zip");
        sandbox.write(&name, pack::build_zip([member]).unwrap());
        sandbox.run_ok(&["ingest", &name]);
        sandbox.export_features("land-price@2002")[0]["geometry"]["coordinates"][0]
            .as_f64()
            .unwrap()
    };
    assert!((get_longitude("02.0a") - 139.5).abs() < 1e-9);
    assert!((get_longitude("01.0") - 139.4968).abs() < 1e-4);
}
