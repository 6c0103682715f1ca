//! Benchmarks building pages, searches, site reports and `tochi match`, with 100,000 buildings and with
//! a million.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;
use indicatif::HumanCount;
use tochi_sample::town::Town;

use crate::Args;
use crate::measure::{compute_percentiles, measure, measure_once, print_table_header};
use crate::serving::{Server, time_request};

/// The radii of towns with about 100,000 buildings and with about a million.
const RADII_M: [f64; 2] = [3850.0, 12_150.0];
const REQUESTS_PER_ROUTE: usize = 2000;
const SAMPLED_HOUSE_COUNT: usize = 10_000;
/// The difference between the code points of a full-width character and its ASCII equivalent.
const FULL_WIDTH_OFFSET: u32 = 0xfee0;

/// A building of the generated town, to query.
pub struct House {
    /// The key of the building's source record, such as `plateau:11999-bldg-1`.
    pub record: String,
    /// The address, in a randomly chosen spelling.
    pub address: String,
    pub position: [f64; 2],
}

/// Formats a `number` below 1,000 in kanji numerals.
fn format_kanji(number: u32) -> String {
    let digit =
        |value: u32| ["", "一", "二", "三", "四", "五", "六", "七", "八", "九"][value as usize];
    let with_unit = |value: u32, unit: &str| {
        if value == 0 {
            String::new()
        } else {
            [if value == 1 { "" } else { digit(value) }, unit].concat()
        }
    };
    with_unit(number / 100 % 10, "百") + &with_unit(number / 10 % 10, "十") + digit(number % 10)
}

/// Returns the address of a house in one of several common spellings, chosen at random.
fn spell_address(
    [oaza, chome, _]: &[String; 3],
    [block, house]: [u32; 2],
    random: &mut Rng,
) -> Result<String> {
    let chome: u32 = chome.trim_end_matches("丁目").parse()?;
    let oaza = oaza.replace('ヶ', ["ヶ", "ケ", "が"][random.usize(..3)]);
    let to_full_width = |text: String| {
        text.chars()
            .filter_map(|character| {
                if character.is_ascii() {
                    char::from_u32(character as u32 + FULL_WIDTH_OFFSET)
                } else {
                    Some(character)
                }
            })
            .collect()
    };
    let numbers = match random.u8(..6) {
        0 => format!("{chome}-{block}-{house}"),
        1 => to_full_width(format!("{chome}-{block}-{house}")),
        2 => format!("{}丁目{block}番{house}号 山田ビル３階", format_kanji(chome)),
        3 => {
            format!("{}丁目{}番{}号", format_kanji(chome), format_kanji(block), format_kanji(house))
        }
        4 => format!("{chome}丁目{block}ー{house}-20{}", random.u8(1..9)),
        _ => format!(" {chome}の{block}の{house}"),
    };
    Ok(format!("{}架空市{oaza}{numbers}", ["", "埼玉県", "〒100-0001 埼玉県 "][random.usize(..3)]))
}

/// Generates and ingests a town with every layer. Returns its building count and a sample of houses.
pub fn load_town(
    directory: &Path,
    radius: f64,
    random: &mut Rng,
) -> Result<(HumanCount, Vec<House>)> {
    let town = Town::new(random.u64(..), radius)?;
    let inputs = directory.join("in");
    fs::create_dir_all(&inputs)?;
    town.write_registry_files(&inputs)?;
    town.write_addresses(&inputs)?;
    town.write_layers(&inputs)?;
    [1976, 1997, 2021]
        .into_iter()
        .try_for_each(|year| town.write_land_use(&inputs, year).map(drop))?;
    measure_once(directory, "$TOCHI ingest in --data kept && rm -r in")?;
    let towns = town.list_addresses();
    let all_houses: Vec<_> = towns
        .iter()
        .flat_map(|(abr_town, buildings)| {
            abr_town.houses.iter().zip(buildings).map(move |house| (abr_town, house))
        })
        .collect();
    let houses = (0..SAMPLED_HOUSE_COUNT).map(|_| {
        let (abr_town, (&(number, position), &building)) =
            all_houses[random.usize(..all_houses.len())];
        Ok(House {
            record: format!("plateau:{}", town.buildings[building].id),
            address: spell_address(&abr_town.parts, number, random)?,
            position,
        })
    });
    Ok((HumanCount(town.buildings.len() as u64), houses.collect::<Result<_>>()?))
}

/// Reads the asset ID of each row of an output of `match`.
fn read_asset_ids(path: &Path) -> Result<Vec<String>> {
    csv::Reader::from_path(path)?
        .records()
        .map(|row| Ok(row?.get(1).context("a row of the output has no asset ID column")?.into()))
        .collect()
}

/// Measures the speed and accuracy of `tochi match`, and the latency of three routes, in both towns.
pub fn measure_queries(args: &Args, directory: &Path) -> Result<()> {
    let mut random = Rng::with_seed(args.seed);
    let mut baseline = None;
    let mut latencies = String::new();
    print_table_header("`tochi match`, 10,000 respelled addresses, every layer");
    let mut accuracy = String::new();
    // The first three values, one for each route, are the smaller town's, and serve as the baseline.
    let mut p99_values = Vec::new();
    for radius in RADII_M {
        let directory = &directory.join(radius.to_string());
        let (building_count, houses) = load_town(directory, radius, &mut random)?;
        let write_sheet = |name, header: &str, cell: fn(&House) -> &str| {
            fs::write(
                directory.join(name),
                houses.iter().fold(header.to_owned(), |text, house| text + "\n" + cell(house)),
            )
        };
        write_sheet("addresses.csv", "住所", |house| &house.address)?;
        write_sheet("records.csv", "資産ID", |house| &house.record)?;
        for extension in ["xlsx", "csv"] {
            let measurement = measure(
                directory,
                &format!("$TOCHI match addresses.csv -o out.{extension} --data kept"),
            )?;
            measurement.print(
                &format!("{building_count} buildings, to .{extension}"),
                *baseline.get_or_insert(measurement),
            );
        }
        // Matching by record key gives the true ID of each house.
        measure_once(
            directory,
            "$TOCHI match addresses.csv -o found.csv --data kept && $TOCHI match records.csv -o true.csv --data kept",
        )?;
        let (matched_ids, expected_ids) = (
            read_asset_ids(&directory.join("found.csv"))?,
            read_asset_ids(&directory.join("true.csv"))?,
        );
        let wrong_count = matched_ids
            .iter()
            .zip(&expected_ids)
            .filter(|(matched, expected)| !matched.is_empty() && matched != expected)
            .count();
        writeln!(
            accuracy,
            "{building_count} buildings: {wrong_count} wrong IDs and {} unmatched of {}.",
            matched_ids.iter().filter(|id| id.is_empty()).count(),
            matched_ids.len()
        )?;

        // The server is cold, and no request is repeated.
        let server = Server::start(
            directory,
            "TOCHI_RATE_LIMIT=0 exec $TOCHI serve --data kept --listen 127.0.0.1:$PORT",
        )?;
        for (route_index, name) in
            ["A building's page", "A search", "A site report"].into_iter().enumerate()
        {
            let mut times = Vec::new();
            for (index, (House { address, position: [lon, lat], .. }, id)) in houses
                .iter()
                .zip(&expected_ids)
                .enumerate()
                .skip(route_index * REQUESTS_PER_ROUTE)
                .take(REQUESTS_PER_ROUTE)
            {
                let request = match route_index {
                    0 => server.get(&format!("/assets/{id}")),
                    1 => server.get("/search").query(
                        "q",
                        [&**address, address, address, "架空", "ビル", "本町"][index % 6],
                    ),
                    // Every second position is about 11 m north of the house.
                    _ => server.get(&format!(
                        "/at?lat={}&lon={lon}",
                        lat + if index % 2 == 0 { 0.0 } else { 0.0001 }
                    )),
                };
                times.push(time_request(request)?);
            }
            let [median, p99, slowest] = compute_percentiles(times, [50, 99, 100]);
            p99_values.push(p99);
            writeln!(
                latencies,
                "| {name}, {building_count} buildings | {median:.2} | {p99:.2} | {:.2} | {slowest:.1} |",
                p99 / p99_values[route_index]
            )?;
        }
    }
    println!(
        "\n{accuracy}\n| Milliseconds over HTTP | Median | 99th percentile | ÷ that of the smaller | Slowest |\n|---|--:|--:|--:|--:|\n{latencies}"
    );
    Ok(())
}
