//! The `transactions` layer: property sales from CSV files and from the API.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tochi_sample::reinfolib::{CATEGORIES, Sale, TYPES, build_sales_csv, build_sales_response};
use tochi_sample::{estat, pack};

use crate::support::engine::on_both_engines;
use crate::support::harness::{
    Sandbox, build_rectangle, get_shared_path, gzip, is_within_10_cm, run_tool,
};
use crate::support::mirror::{Fault, Mirror};

on_both_engines! {
    #[ignore = "needs GDAL"]
    sales_are_located_once_their_districts_are_ingested,
    a_backfill_resumes_after_a_kill_and_429s_and_an_update_changes_only_its_prefecture,
}

/// Builds a sale of a 50 m² flat in municipality 11999, in the first quarter of `year`.
pub fn build_sale(district: &str, year: u16, price: u64) -> Sale {
    Sale {
        city: "11999".into(),
        district: district.into(),
        kind: TYPES[2],
        category: CATEGORIES[0],
        year,
        quarter: 1,
        price,
        area: "50".into(),
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_files_give_the_same_rows_in_any_order_and_textual_values_become_ranges() {
    let source_notes =
        std::fs::read_to_string(get_shared_path("data/transactions/SOURCES.md")).unwrap();
    let parse_number_after = |line: &str, prefix: &str| {
        line.split_once(prefix).unwrap().1.trim_end_matches('.').parse::<u64>().unwrap()
    };
    let mut downloads = Vec::new();
    for line in source_notes.lines().filter(|line| line.contains("sum of")) {
        let sandbox = Sandbox::new();
        let file =
            get_shared_path(&format!("data/transactions/{}", line.split('`').nth(1).unwrap()));
        sandbox.run_ok(&["ingest", &file]);
        let (count, sum) = sandbox.count_and_sum_field("transactions", "price_yen");
        let is_csv = line.contains("cp932");
        assert!(
            line.contains(&format!(" {count} {},", if is_csv { "rows" } else { "records" })),
            "{count}: {line}"
        );
        assert_eq!(
            sum,
            parse_number_after(line, if is_csv { "sum of prices " } else { "sum of TradePrice " })
        );
        if is_csv {
            downloads.push(file);
        }
    }
    let [together, reversed] = [(); 2].map(|()| Sandbox::new());
    together.run_ok(&[vec!["ingest"], downloads.iter().map(String::as_str).collect()].concat());
    for file in downloads.iter().rev() {
        reversed.run_ok(&["ingest", file]);
    }
    let sales = together.export_features("transactions");
    assert!(sales.len() == 16_312 && sales == reversed.export_features("transactions"));
    let list_ranges = |field: &str| {
        let format_range = |sale: &Value| {
            json!([
                sale["properties"][format!("{field}_min")],
                sale["properties"][format!("{field}_max")]
            ])
            .to_string()
        };
        sales
            .iter()
            .filter(|sale| sale["properties"][field].is_null())
            .map(format_range)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        ["area_m2", "frontage_m", "built_year", "station_minutes"].map(list_ranges),
        [
            "[2000,null]",
            "[50,null] [null,null]",
            "[null,1945] [null,null]",
            "[120,null] [30,60] [60,90] [90,120] [null,null]",
        ]
    );
    together.run_ok(&["audit"]);
}

#[test]
fn a_municipality_code_that_was_rewritten_as_a_number_is_read_unless_it_was_rounded() {
    let sandbox = Sandbox::new();
    let write_sales = |codes: &[&str]| {
        let build = |&code: &&str| Sale { city: code.into(), ..build_sale("本町", 2020, 10) };
        sandbox.write("a.csv", build_sales_csv(&codes.iter().map(build).collect::<Vec<_>>()));
    };
    write_sales(&["11999.0", "1.1999E+04"]);
    sandbox.run_ok(&["ingest", "a.csv"]);
    assert_eq!(sandbox.export_table("transactions", "area_code"), json!([["11999"], ["11999"]]));
    write_sales(&["1.20E+04"]);
    sandbox.assert_partial_failure(&["ingest", "a.csv"], &["line 2", "1.20E+04"]);
}

#[test]
fn overlapping_rows_come_from_the_dated_file_or_else_the_file_with_more_rows() {
    let sandbox = Sandbox::new();
    let duplicated_sales = [
        build_sale("本町", 2020, 10),
        build_sale("本町", 2020, 10),
        Sale { category: CATEGORIES[1], ..build_sale("本町", 2020, 7) },
    ];
    sandbox.write("a.csv", build_sales_csv(&duplicated_sales));
    sandbox.write(
        "b.csv",
        build_sales_csv(&[
            build_sale("本町", 2020, 20),
            Sale { kind: TYPES[1], area: "2,000㎡以上".into(), ..build_sale("本町", 2020, 5) },
        ]),
    );
    sandbox.run_ok(&["ingest", "a.csv"]);
    sandbox.run_ok(&["ingest", "b.csv"]);
    let export_rows = || sandbox.export_table("transactions", "kind price_yen area_m2_min");
    assert_eq!(
        export_rows(),
        json!([
            ["flat", 10, null],
            ["flat", 10, null],
            ["flat_contract", 7, null],
            ["land", 5, 2000]
        ])
    );
    sandbox.run_ok(&["ingest", "b.csv", "--edition", "2025-07"]);
    assert_eq!(
        export_rows(),
        json!([["flat", 20, null], ["flat_contract", 7, null], ["land", 5, 2000]])
    );

    sandbox.write(
        "c.csv",
        build_sales_csv(&[Sale { area: "広い".into(), ..build_sale("本町", 2021, 1) }]),
    );
    sandbox.assert_partial_failure(
        &["ingest", "c.csv"],
        &["c.csv, line 2", "\"広い\" is not an area"],
    );
    sandbox.write(
        "c.csv",
        build_sales_csv(&[Sale { area: "-50".into(), ..build_sale("本町", 2021, 1) }]),
    );
    sandbox.assert_partial_failure(&["ingest", "c.csv"], &["\"-50\" is not an area"]);
    sandbox
        .write("d.csv", build_sales_csv(&[Sale { kind: "月面", ..build_sale("本町", 2021, 1) }]));
    sandbox.assert_partial_failure(
        &["ingest", "d.csv"],
        &["\"月面\" is not in the official list transactions/types"],
    );
}

fn sales_are_located_once_their_districts_are_ingested(sandbox: &Sandbox) {
    let sales = [
        build_sale("大字本町", 2015, 9_000_000),
        build_sale("本町", 2023, 10_000_000),
        build_sale("本町", 2024, 40_000_000),
        build_sale("不明町", 2024, 1),
    ];
    sandbox.write(
        "sales.csv",
        build_sales_csv(
            &[&sales[..], &[Sale { kind: TYPES[0], ..build_sale("本町", 2024, 3_000_000) }]]
                .concat(),
        ),
    );
    assert!(sandbox.run_ok(&["ingest", "sales.csv"]).contains("5 rows kept with no position"));
    sandbox.assert_failure(
        &["export", "transactions", "-o", "out.pmtiles"],
        &["none of its rows has a position"],
    );
    sandbox.run_ok(&["audit", "--url", &sandbox.start_server("serve").url]);

    let build_chome = |number, x| estat::Area {
        code: format!("1199900100{number}"),
        city: "架空市".into(),
        name: format!("本町{number}丁目"),
        boundary: build_rectangle(x, 0.0, 200.0, 200.0),
    };
    sandbox.write(
        "r2ka11999.zip",
        pack::build_zip(
            estat::build_shapefile("r2ka11999", &[build_chome(1, 0.0), build_chome(2, 200.0)])
                .unwrap(),
        )
        .unwrap(),
    );
    assert!(sandbox.run_ok(&["ingest", "r2ka11999.zip"]).contains("1 row kept with no position"));
    let expected_center = json!({ "coordinates": build_rectangle(200.0, 100.0, 1.0, 1.0)[0] });
    let located_sales = sandbox
        .export_features("transactions")
        .into_iter()
        .filter(|sale| sale["properties"]["position"] == "estimated");
    assert_eq!(
        located_sales.filter(|sale| is_within_10_cm(&sale["geometry"], &expected_center)).count(),
        4
    );
    sandbox.run_ok(&["audit"]);

    sandbox.run_ok(&["export", "transactions", "-o", "out.pmtiles"]);
    let tile_rows = run_tool(
        "ogr2ogr",
        &[
            "-f",
            "CSV",
            "-select",
            "kind,sales,recent_sales,median_price_yen,median_price_yen_m2,class",
            "/vsistdout/",
            "out.pmtiles",
        ],
        sandbox,
    );
    let tile_rows: BTreeSet<_> =
        tile_rows.lines().skip(1).map(|line| line.replace('"', "")).collect();
    assert_eq!(
        Vec::from_iter(tile_rows),
        ["built_land,1,1,3000000,,under_5m", "flat,3,2,25000000,500000,under_30m"]
    );
}

fn a_backfill_resumes_after_a_kill_and_429s_and_an_update_changes_only_its_prefecture(
    sandbox: &Sandbox,
) {
    let mirror = Mirror::start_empty(sandbox);
    mirror.configure(sandbox, "reinfolib_key = 'secret-key'");
    let gather_args = ["gather", "11", "13", "--source", "transactions"];
    mirror.inject_fault("/XIT002", 1, &Fault::Status(401, "X: y"));
    sandbox.assert_failure(&gather_args, &["401"]);

    let put_quarter = |area: u8, (year, quarter): (u16, u8), count| {
        let sales =
            vec![
                Sale { city: format!("{area}201"), quarter, ..build_sale("本町", year, 1000) };
                count
            ];
        mirror.put(
            &format!("year={year}&quarter={quarter}&area={area}"),
            gzip(build_sales_response(&sales)),
        );
    };
    let this_year = tochi_model::Instant::now().as_edition().year().unwrap();
    let quarters: Vec<_> =
        (2006..this_year).flat_map(|year| (1..=4).map(move |quarter| (year, quarter))).collect();
    let published = &quarters[..quarters.len() - 1];
    let [recent, unpublished] = [2, 1].map(|offset| quarters[quarters.len() - offset]);
    for &quarter in published {
        put_quarter(11, quarter, 30);
        put_quarter(13, quarter, 2);
    }
    mirror.inject_fault("year=2008", 4, &Fault::Status(429, "Retry-After: 0"));
    mirror.inject_fault("year=2012&quarter=2&area=11", 1, &Fault::Stall);
    let mut child =
        sandbox.command(&gather_args).stderr(std::process::Stdio::null()).spawn().unwrap();
    while mirror.count_requests("year=2012&quarter=2&area=11") == 0
        || mirror.count_requests("/XIT001") < 40
    {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    sandbox.run_ok(&gather_args);
    let count_sales = || sandbox.count_and_sum_field("transactions", "price_yen").0;
    assert_eq!(count_sales(), published.len() * 32);
    assert_eq!(mirror.take_requests("").iter().filter(|request| request.status == 429).count(), 4);

    // Closed quarters are not requested again, and a 404 response does not delete existing rows.
    mirror.inject_fault(
        &format!("year={}&quarter={}&area=11", recent.0, recent.1),
        1,
        &Fault::Status(404, "X: y"),
    );
    sandbox.run_ok(&gather_args);
    assert!(mirror.take_requests("year=2010").is_empty() && count_sales() == published.len() * 32);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));
    assert_eq!(mirror.take_requests("/XIT001").len(), 2 * 8);

    put_quarter(13, recent, 3);
    put_quarter(13, unpublished, 4);
    assert!(sandbox.run_ok(&["watch", "check"]).contains("new or changed quarters: 2"));
    sandbox.run_ok(&["watch", "approve", "1", "--by", "a test"]);
    let diff = sandbox.run_json(&["layer", "diff", "transactions"]);
    assert_eq!(
        diff["partitions"]["replaced"].as_object().unwrap().keys().collect::<Vec<_>>(),
        [&format!("13/{}", recent.0)]
    );
    assert_eq!(
        [
            &diff["areas"]["13"]["added"],
            &diff["areas"]["13"]["changed"],
            &diff["areas"]["11"]["added"]
        ],
        [5, 0, 0]
    );
    put_quarter(11, recent, 1);
    sandbox.assert_partial_failure(&gather_args, &["has 30 records", "this has 1"]);
    sandbox.run_ok(&["audit"]);
    assert!(sandbox.read_stored_files().iter().all(|(path, bytes)| path.ends_with("tochi.toml")
        || !String::from_utf8_lossy(bytes).contains("secret-key")));
}
