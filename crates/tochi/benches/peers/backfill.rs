//! Benchmarks downloading 21 years of property sales from a mock API that rate-limits requests. The
//! process is killed halfway, and then run again.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde_json::Value;
use tochi_sample::abr;

use crate::Args;
use crate::measure::{measure_once, print_table_header};
use crate::mirror::{
    CITIES_PER_PREFECTURE, DISTRICTS_PER_CITY, Mirror, SalesRequest, get_district_name,
    get_last_year,
};

const TOTAL_SALES: usize = 5_000_000;
const YEAR_COUNT: u16 = 21;
const PREFECTURE_COUNT: u32 = 47;
const TOKYO: u32 = 13;
/// Tokyo has this many times as many sales as another prefecture, as in the real data.
const TOKYO_WEIGHT: usize = 6;
const TOTAL_WEIGHT: usize = PREFECTURE_COUNT as usize - 1 + TOKYO_WEIGHT;

/// Ingests an address table with a point for each district of the mock API, which locates its sales.
fn load_districts(directory: &Path) -> Result<()> {
    let generate_town = |index: u32| {
        let (prefecture, city, number) = (
            1 + index / DISTRICTS_PER_CITY / CITIES_PER_PREFECTURE,
            index / DISTRICTS_PER_CITY % CITIES_PER_PREFECTURE,
            index % DISTRICTS_PER_CITY,
        );
        // Districts lie on nested grids: 7 prefectures, 6 cities and 9 districts to a row.
        let to_offset = |coordinate: fn(u32, u32) -> u32| {
            f64::from(coordinate(prefecture, 7))
                + f64::from(coordinate(city, 6)) / 6.0
                + f64::from(coordinate(number, 9)) / 54.0
        };
        abr::Town {
            code: format!("{prefecture:02}{}", 201 + city),
            city: ["", "架空市", ""].map(Into::into),
            id: number + 1,
            parts: [get_district_name(number), String::new(), String::new()],
            point: Some([
                133.0 + to_offset(|index, side| index % side),
                33.0 + to_offset(|index, side| index / side),
            ]),
            ..abr::Town::default()
        }
    };
    for (name, bytes) in abr::build_tables(
        &(0..PREFECTURE_COUNT * CITIES_PER_PREFECTURE * DISTRICTS_PER_CITY)
            .map(generate_town)
            .collect::<Vec<_>>(),
    ) {
        fs::write(directory.join(name), bytes)?;
    }
    measure_once(directory, "$TOCHI ingest mt_* --data out").map(drop)
}

/// Measures the interrupted download, and then two updates, an audit and an export.
pub fn measure_backfill(args: &Args, directory: &Path) -> Result<()> {
    load_districts(directory)?;
    let mirror = Mirror::start(&directory.join("out"))?;
    let last_year = get_last_year()?;
    let requests: Vec<SalesRequest> = (1..=PREFECTURE_COUNT)
        .flat_map(|prefecture| {
            (last_year + 1 - YEAR_COUNT..=last_year)
                .flat_map(move |year| (1..=4).map(move |quarter| (prefecture, year, quarter)))
        })
        .collect();
    let count_sales = |&(prefecture, ..): &SalesRequest| {
        let weight = if prefecture == TOKYO { TOKYO_WEIGHT } else { 1 };
        let quarter_count = 4 * usize::from(YEAR_COUNT);
        (TOTAL_SALES * weight).div_ceil(TOTAL_WEIGHT * quarter_count)
    };
    requests
        .par_iter()
        .try_for_each(|request| mirror.set_response(*request, count_sales(request), args.seed))?;

    let gather = "gather japan --source transactions --data out";
    let build_command = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tochi"));
        command.args(arguments.split(' ')).current_dir(directory).stderr(Stdio::null());
        command
    };
    let run_json = |arguments: &str| {
        anyhow::Ok(serde_json::from_slice::<Value>(
            &build_command(&format!("{arguments} --data out --json")).output()?.stdout,
        )?)
    };
    let started = Instant::now();
    let mut first_run = build_command(gather).spawn()?;
    while mirror.request_count.load(Ordering::Relaxed) < requests.len() / 2 {
        ensure!(first_run.try_wait()?.is_none(), "the backfill ended before it could be killed");
        std::thread::sleep(Duration::from_millis(10));
    }
    first_run.kill().and_then(|()| first_run.wait())?;
    let seconds_before_kill = started.elapsed().as_secs_f64();
    let mut total = measure_once(directory, &format!("$TOCHI {gather}"))?;
    total.seconds += seconds_before_kill;
    let live_release = run_json("layer list")?["releases"][0].take();
    let expected: usize = requests.iter().map(count_sales).sum();
    ensure!(
        live_release["records"] == expected && live_release["unplaced"] == 0,
        "expected {expected} sales and none unplaced, but the release is {live_release}"
    );

    print_table_header(format!("{expected} sales in {} replies", requests.len()));
    total.print_as_baseline("`tochi gather`, killed half way and run again");
    measure_once(directory, &format!("$TOCHI {gather}"))?.print("Again, with nothing new", total);
    for request in [(8, last_year, 4), (TOKYO, last_year, 4)] {
        mirror.set_response(request, count_sales(&request) + 100, args.seed)?;
    }
    measure_once(directory, &format!("$TOCHI {gather}"))?
        .print("Again, with more sales in two prefectures", total);
    let replaced = run_json("layer diff transactions")?["partitions"]["replaced"].take();
    ensure!(
        replaced.as_object().is_some_and(|partitions| partitions
            .keys()
            .eq(&["08", "13"].map(|code| format!("{code}/{last_year}")))),
        "unexpected partitions were replaced: {replaced}"
    );
    measure_once(directory, "$TOCHI audit --data out")?.print("`tochi audit`", total);
    measure_once(directory, "$TOCHI export transactions --data out -o out.parquet")?
        .print("`tochi export` to GeoParquet", total);
    Ok(())
}
