//! Times each command and HTTP route on a small town and on a large one. A time that grows with the
//! town reveals a table scan.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;
use regex::Regex;
use tochi_sample::citygml::{self, Building};

use crate::Args;
use crate::measure::{compute_percentiles, measure_once};
use crate::mirror::{Mirror, get_last_year};
use crate::queries::{House, load_town};
use crate::serving::{Server, time_request};
use crate::workers::Database;

const RADII_M: [f64; 2] = [1000.0, 8600.0];
const TRIAL_COUNT: usize = 5;
/// The number of sales in one response of the mock API.
const SALES_PER_RESPONSE: usize = 1000;

/// Commands to time. Placeholders in capitals take the values of a different house in each trial.
const COMMANDS: [&str; 23] = [
    "status",
    "show RECORD",
    "show RECORD --history",
    "search 架空",
    "search 'ADDRESS'",
    "address 'ADDRESS'",
    "at LAT,LON",
    "at 'ADDRESS'",
    "match rows.csv -fo matched.xlsx",
    "changes --after 5000",
    "review list",
    "review rows",
    "hold list",
    "hold recheck",
    "job list",
    "watch list",
    "layer list",
    "layer coverage flood",
    "layer prune --dry-run",
    "db migrate",
    "worker --until-idle",
    "export flood -fo flood.fgb",
    "ingest one.gml --edition 20TRIAL",
];
/// Commands that process the whole registry, and so run only once.
const BULK_COMMANDS: [&str; 6] = [
    "export landuse --area 11999 -fo cells.fgb",
    "export buildings -fo all.parquet",
    "export buildings -fo all.gpkg",
    "export buildings -fo all.pmtiles",
    "layer diff buildings",
    "audit",
];
/// Pairs of a setup command and a timed command, which run once and in this order. `NUMBER` is the first
/// hold or notice ID that the setup prints, and `OTHER` is the record key of a second house.
const STEPS: [[&str; 2]; 13] = [
    ["status", "review different RECORD OTHER --by a --why b"],
    ["status", "gather 11 --source transactions --edition 2010"],
    ["gather 11 --source transactions --edition 2011 --stage", "layer promote transactions"],
    ["status", "layer rollback transactions"],
    ["gather 11 --source transactions --edition 2012 --stage", "layer unstage transactions"],
    ["status", "layer mend flood"],
    ["gather 11 --source transactions", "watch check"],
    ["watch check --json", "watch reject NUMBER --by a --why b"],
    ["watch check --json", "watch approve NUMBER --by a"],
    ["status", "ingest odd.gml --edition 2020"],
    ["hold list --json", "hold drop NUMBER"],
    ["ingest odd.gml --edition 2021 --json", "hold accept NUMBER --meaning steel --by a --why b"],
    ["status", "job retry"],
];
const ROUTES: [&str; 27] = [
    "/",
    "/style.json",
    "/tiles/buildings",
    "/tiles/buildings/15/29086/12887",
    "/search?q=ADDRESS",
    "/at?lat=LAT&lon=LON",
    "/assets/RECORD",
    "/assets/RECORD.md",
    "/areas",
    "/areas/11999",
    "/api/areas/11999",
    "/changes",
    "/changes.atom",
    "/sitemap.xml",
    "/llms.txt",
    "/api/buildings",
    "/api/buildings?area=11999",
    "/api/buildings?bbox=LON,LAT,140,36",
    "/api/buildings/at?lat=LAT&lon=LON",
    "/api/search?q=%E6%9C%AC%E7%94%BA",
    "/api/addresses?q=ADDRESS",
    "/api/changes?after=5000",
    "/ogc/collections",
    "/ogc/collections/buildings/items",
    "/ogc/collections/landuse/items?bbox=LON,LAT,140,36",
    "/ready",
    "/metrics",
];

/// Replaces the placeholders in `pattern` with the values of one trial: its index and its house.
fn fill_placeholders(pattern: &str, (index, house): (usize, &House), address: &str) -> String {
    let [lon, lat] = house.position.map(|degrees| degrees.to_string());
    let values = [
        ("RECORD", &*house.record),
        ("LAT", &lat),
        ("LON", &lon),
        ("TRIAL", &(10 + index).to_string()),
        ("ADDRESS", address),
    ];
    values.iter().fold(pattern.into(), |text, (name, value)| text.replace(name, value))
}

fn compute_median(times: impl Iterator<Item = Result<f64>>) -> Result<f64> {
    Ok(compute_percentiles(times.collect::<Result<_>>()?, [50])[0])
}

/// Returns the milliseconds of the timed command of each of [`STEPS`].
fn time_steps(
    directory: &Path,
    data_directory: &str,
    tochi: &str,
    houses: &[House],
) -> Result<Vec<f64>> {
    let mirror = Mirror::start(&directory.join(data_directory))?;
    (2010..2013).try_for_each(|year| mirror.set_response((11, year, 1), SALES_PER_RESPONSE, 1))?;
    let last_year = get_last_year()?;
    // The mock API has no code lists, so `watch check` also lists alerts, which the pattern skips.
    let id_pattern = Regex::new(r#""(?:hold|finding)": ?([0-9]+)[^}]*"(?:plateau|open)""#)?;
    let mut times = Vec::new();
    for (index, [setup, timed]) in STEPS.into_iter().enumerate() {
        mirror.set_response((11, last_year, 1), SALES_PER_RESPONSE + index, 1)?;
        // Exit code 3 means that a file failed validation and is on hold, or that there is an alert.
        measure_once(directory, &format!("{tochi} {setup} >listed || [ $? = 3 ]"))?;
        let setup_output = fs::read_to_string(directory.join("listed"))?;
        let id =
            id_pattern.captures(&setup_output).map_or_default(|captures| captures[1].to_owned());
        let timed = fill_placeholders(timed, (0, &houses[0]), "")
            .replace("OTHER", &houses[1].record)
            .replace("NUMBER", &id);
        times.push(
            1000.0 * measure_once(directory, &format!("{tochi} {timed} || [ $? = 3 ]"))?.seconds,
        );
    }
    Ok(times)
}

/// Returns the milliseconds of every command and route. `tochi` is the shell prefix that runs the
/// program on `data_directory`.
fn time_all(
    directory: &Path,
    data_directory: &str,
    tochi: &str,
    houses: &[House],
) -> Result<Vec<f64>> {
    let tochi = &format!("TOCHI_DATA={data_directory} {tochi}");
    let trials = || houses.iter().enumerate().take(TRIAL_COUNT);
    let mut times = Vec::new();
    for (pattern, trial_count) in COMMANDS
        .map(|pattern| (pattern, TRIAL_COUNT))
        .into_iter()
        .chain(BULK_COMMANDS.map(|pattern| (pattern, 1)))
    {
        let script = |trial: (usize, &House)| {
            format!("{tochi} {}", fill_placeholders(pattern, trial, &trial.1.address))
        };
        times.push(compute_median(
            trials()
                .take(trial_count)
                .map(|trial| Ok(1000.0 * measure_once(directory, &script(trial))?.seconds)),
        )?);
    }
    let server = Server::start(
        directory,
        &format!("TOCHI_RATE_LIMIT=0 exec env {tochi} serve --listen 127.0.0.1:$PORT"),
    )?;
    for pattern in ROUTES {
        times.push(compute_median(trials().map(|trial| {
            let address: String =
                url::form_urlencoded::byte_serialize(trial.1.address.as_bytes()).collect();
            time_request(server.get(&fill_placeholders(pattern, trial, &address))).context(pattern)
        }))?);
    }
    drop(server);
    times.extend(time_steps(directory, data_directory, tochi, houses)?);
    Ok(times)
}

/// Measures every command and route on each town, with SQLite and, if it is given, PostgreSQL.
pub fn measure_all_interfaces(args: &Args, directory: &Path) -> Result<()> {
    let mut random = Rng::with_seed(args.seed);
    let mut columns = Vec::new();
    let mut copy_times = Vec::new();
    for radius in RADII_M {
        let directory = &directory.join(radius.to_string());
        let (building_count, houses) = load_town(directory, radius, &mut random)?;
        fs::write(
            directory.join("rows.csv"),
            houses
                .iter()
                .take(100)
                .fold("住所".to_owned(), |text, house| text + "\n" + &house.address),
        )?;
        let [lon, lat] = houses[0].position;
        let footprint = vec![[lon, lat], [lon + 2e-5, lat], [lon, lat + 2e-5]];
        let valid = Building { id: "11999-bldg-0".into(), footprint, ..Building::default() };
        fs::write(directory.join("one.gml"), citygml::build_document([&valid]))?;
        // The structure code is unknown, so this file fails validation and is put on hold.
        let invalid = Building { structure: Some(699), ..valid };
        fs::write(directory.join("odd.gml"), citygml::build_document([invalid]))?;
        if let Some(url) = &args.postgres {
            let mut database = Database::connect(url)?;
            database.recreate(directory)?;
            let tochi = &database.tochi;
            copy_times.push(format!(
                "{:.1} s for {building_count}",
                measure_once(directory, &format!("{tochi} db copy --from kept --data moved"))?
                    .seconds
            ));
            columns.push((
                format!("PostgreSQL, {building_count}"),
                time_all(directory, "moved", tochi, &houses)?,
            ));
        }
        columns.push((
            format!("SQLite, {building_count}"),
            time_all(directory, "kept", "$TOCHI", &houses)?,
        ));
    }
    columns.sort_by_key(|(name, _)| !name.starts_with("SQLite"));
    let names: Vec<_> = columns.iter().map(|(name, _)| name.as_str()).collect();
    println!(
        "\n| Milliseconds, by buildings | {} |\n|---|{}",
        names.join(" | "),
        "--:|".repeat(names.len())
    );
    let steps = STEPS.iter().map(|[_, timed]| timed);
    for (row, name) in COMMANDS.iter().chain(&BULK_COMMANDS).chain(&ROUTES).chain(steps).enumerate()
    {
        let format_cell = |(_, times): &(_, Vec<f64>)| {
            // One decimal below 10 ms, and none above.
            format!("{:.*}", usize::from(times[row] < 10.0), times[row])
        };
        println!(
            "| `{name}` | {} |",
            columns.iter().map(format_cell).collect::<Vec<_>>().join(" | ")
        );
    }
    println!("\n`db copy` to PostgreSQL: {}", copy_times.join(", "));
    Ok(())
}
