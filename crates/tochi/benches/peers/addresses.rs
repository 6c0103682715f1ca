//! Benchmarks `tochi address` with a million house numbers.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use tochi_sample::abr::{self, Town};

use crate::Args;
use crate::measure::{measure, measure_once, print_table_header};

const INPUT_LINE_COUNT: usize = 1_000_000;
/// The throughput that users report for abr-geocoder 2 on ten cores. It is not measured here.
const BASELINE_PER_SECOND: f64 = 2300.0;

/// Generates 50 cities of 20 towns (ōaza), each with 4 numbered parts (chōme) of 250 house numbers.
fn generate_towns(random: &mut Rng) -> Vec<Town> {
    let kanji: Vec<_> =
        "山川田野原沢島崎浜森松竹梅桜北南東西上下中本新大小高青白金石".chars().collect();
    let generate_name = |number: usize| {
        String::from_iter([
            kanji[number % 30],
            kanji[number / 30 % 30],
            kanji[(number * 7 + 3) % 30],
        ])
    };
    let generate_town = |index: usize| {
        let (city, oaza, chome) = (index / 80, index / 4 % 20, index % 4 + 1);
        let generate_point = |random: &mut Rng| {
            [
                135.0 + city as f64 * 0.1 + (index % 80) as f64 * 0.001 + random.f64() * 0.001,
                35.0 + random.f64() * 0.002,
            ]
        };
        Town {
            code: format!("{:02}{}", city % 25 + 10, 901 + city / 25),
            city: [String::new(), generate_name(city) + "市", String::new()],
            id: (oaza * 1000 + chome) as u32,
            parts: [generate_name(city * 11 + oaza + 100), format!("{chome}丁目"), String::new()],
            houses: (0..250)
                .map(|house| ([house / 10 + 1, house % 10 + 1], generate_point(random)))
                .collect(),
            ..Town::default()
        }
    };
    (0..4000).map(generate_town).collect()
}

/// Measures geocoding a million addresses in three spellings, and checks that each resolves to a house.
pub fn measure_geocoding(args: &Args, directory: &Path) -> Result<()> {
    let mut random = Rng::with_seed(args.seed);
    let towns = generate_towns(&mut random);
    fs::create_dir(directory.join("in"))?;
    abr::build_tables(&towns)
        .into_iter()
        .try_for_each(|(name, bytes)| fs::write(directory.join("in").join(name), bytes))?;
    let mut lines = String::new();
    for _ in 0..INPUT_LINE_COUNT {
        let Town { city: [_, city, _], parts: [oaza, ..], id, .. } =
            &towns[random.usize(..towns.len())];
        // `generate_towns` puts the chōme in the last three digits of the ID.
        let (chome, block, house) = (id % 1000, random.u32(1..=25), random.u32(1..=10));
        match random.u8(..3) {
            0 => writeln!(lines, "{city}{oaza}{chome}-{block}-{house}"),
            1 => writeln!(
                lines,
                "{city}{oaza}{}丁目{block}番{house}号 山田ビル３階",
                ["一", "二", "三", "四"][chome as usize - 1]
            ),
            _ => writeln!(lines, "〒100-0001 {city} {oaza}{chome}丁目{block}ー{house}"),
        }?;
    }
    fs::write(directory.join("lines"), &lines)?;

    print_table_header("A million house numbers");
    measure_once(directory, "$TOCHI ingest in --data kept")?;
    let baseline = measure(directory, "$TOCHI address --json --data kept < lines > out.json")?;
    baseline.print_as_baseline("`tochi address --json`, a million lines, on one core");
    let single_address = lines.lines().next().unwrap_or_default();
    measure(directory, &format!("$TOCHI address --data kept '{single_address}'"))?
        .print("`tochi address`, one address from a new process", baseline);
    measure(directory, "$TOCHI ingest in --data out")?
        .print("`tochi ingest` of the tables", baseline);
    measure_once(
        directory,
        &format!("test $($TOCHI address --data kept < lines | grep -c house) = {INPUT_LINE_COUNT}"),
    )?;
    let lines_per_second = INPUT_LINE_COUNT as f64 / baseline.seconds;
    println!(
        "\n{lines_per_second:.0} lines a second, which is {:.0} times the {BASELINE_PER_SECOND} reported of abr-geocoder on ten cores.",
        lines_per_second / BASELINE_PER_SECOND
    );
    Ok(())
}
