//! Address lookup on spelling variants of real ABR entries, and on other geocoders' test cases.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fastrand::Rng;
use serde_json::Value;
use tochi_sample::abr::append_check_digit;
use unicode_normalization::UnicodeNormalization;

use crate::registry::addresses::{build_town, ingest_towns, look_up_addresses};
use crate::support::harness::{Sandbox, get_shared_path};

type Row = BTreeMap<String, String>;

fn read_rows(path: &str) -> Vec<Row> {
    let listing =
        tochi_formats::list_files(Path::new(&get_shared_path(&format!("data/{path}")))).unwrap();
    csv::Reader::from_reader(listing.entries[0].open().unwrap())
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

fn format_kanji_number(number: u32) -> String {
    let digits: Vec<_> = "〇一二三四五六七八九".chars().collect();
    if number >= 10_000 {
        return number.to_string().bytes().map(|digit| digits[usize::from(digit - b'0')]).collect();
    }
    let format_digit = |(power, name): (u32, &str)| match number / power % 10 {
        0 => String::new(),
        1 if power > 1 => name.to_owned(),
        digit => format!("{}{name}", digits[digit as usize]),
    };
    [(1000, "千"), (100, "百"), (10, "十"), (1, "")].map(format_digit).concat()
}

const CHARACTER_VARIANTS: [&[&str]; 10] = [
    &["ヶ", "ケ", "が"],
    &["沢", "澤"],
    &["浜", "濱"],
    &["広", "廣"],
    &["島", "嶋"],
    &["崎", "﨑"],
    &["高", "髙"],
    &["竜", "龍"],
    &["国", "國"],
    &["滝", "瀧"],
];

/// Returns the canonical name that all spelling variants of `town` share.
fn normalize_town_name(town: &Row) -> String {
    let name = ["lg_code", "oaza_cho", "chome", "koaza"]
        .map(|part| town[part].trim_start_matches("大字").trim_start_matches('字'))
        .concat();
    CHARACTER_VARIANTS
        .iter()
        .flat_map(|variants| variants.iter().map(|variant| (variant, variants[0])))
        .fold(name, |name, (variant, first)| name.replace(variant, first))
}

fn choose_random<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Formats the address of `town` and `numbers` in a random style that a user might type.
fn respell(town: &Row, numbers: &[&str], is_house: bool, random: &mut Rng) -> String {
    let style = random.u8(..3);
    let dash = choose_random(random, &["-", "－", "ー", "−", "‐", "―", "の"]);
    let format_number = |text: &str| match (style, text.parse()) {
        (0, Ok(value)) if value > 0 => format_kanji_number(value),
        (1, Ok(_)) => {
            text.chars().map(|digit| char::from_u32(digit as u32 + 0xfee0).unwrap()).collect()
        }
        _ => text.to_owned(),
    };
    let mut respell_name = |name: &str| {
        let mut name = if random.bool() {
            name.trim_start_matches("大字").trim_start_matches('字')
        } else {
            name
        }
        .to_owned();
        for variants in CHARACTER_VARIANTS {
            if let Some(variant) = variants.iter().find(|variant| name.contains(**variant)) {
                name = name.replace(variant, choose_random(random, variants));
            }
        }
        name
    };
    let [oaza, koaza] = ["oaza_cho", "koaza"].map(|part| respell_name(&town[part]));
    let mut text = if town["post_code"].is_empty() || random.bool() {
        String::new()
    } else {
        format!("〒{} ", town["post_code"])
    };
    for part in ["pref", "county"] {
        text += if random.bool() { &town[part] } else { "" };
    }
    text = text + &town["city"] + &town["ward"] + &oaza;
    let has_units = random.bool();
    if !town["chome"].is_empty() {
        text = text
            + &format_number(&town["chome_number"])
            + if has_units || numbers.is_empty() { "丁目" } else { dash };
    }
    text += &koaza;
    let units = if is_house {
        ["番", "号", ""]
    } else {
        [choose_random(random, &["番地", "番"]), "", dash]
    };
    for (index, part) in numbers.iter().enumerate() {
        let is_last = index + 1 == numbers.len();
        text = text
            + &format_number(part)
            + if has_units && (index == 0 || is_last) {
                units[index.min(1)]
            } else if is_last {
                ""
            } else {
                dash
            };
    }
    text + if numbers.is_empty() {
        ""
    } else {
        choose_random(random, &["", "", " 第2山田ビル3階", "グランドハイツ101号室", "　Ａ棟"])
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn abr_addresses_are_found_in_every_spelling_variant() {
    let sandbox = Sandbox::new();
    let mut random = Rng::with_seed(5);
    let report = sandbox.run_json(&["ingest", &get_shared_path("data/abr")]);
    let units = report["units"].as_array().unwrap();
    let mut row_counts: Vec<_> =
        units.iter().map(|unit| unit["rows"]["read"].as_u64().unwrap()).collect();
    row_counts.sort_unstable();
    assert_eq!(
        row_counts,
        [47, 47, 68, 1283, 1918, 1918, 3537, 3544, 30_156, 30_156, 83_514, 84_418]
    );
    let towns = ["bunkyo/mt_town_all", "mt_town_pref30", "yakushima/mt_town_all"]
        .map(|file| read_rows(&format!("abr/{file}.csv.zip")))
        .concat();
    let by_id: BTreeMap<_, _> =
        towns.iter().map(|town| ([&town["lg_code"], &town["machiaza_id"]], town)).collect();
    let mut spellings = BTreeMap::<_, usize>::new();
    for town in by_id.values() {
        *spellings.entry(normalize_town_name(town)).or_default() += 1;
    }
    let houses = read_rows("abr/bunkyo/mt_rsdtdsp_rsdt_pref13.csv.zip");
    let lots = read_rows("abr/yakushima/mt_parcel_city465054.csv.zip");
    // A municipality without towns has a row with no name.
    let named_towns = towns
        .iter()
        .filter(|town| !town["oaza_cho"].is_empty() || !town["koaza"].is_empty())
        .cloned()
        .collect();
    for (level, entries, columns) in [
        ("town", named_towns, &[][..]),
        ("house", houses, &["blk_num", "rsdt_num"]),
        ("lot", lots, &["prc_num1", "prc_num2", "prc_num3"]),
    ] {
        let cases = entries.iter().map(|row: &Row| {
            let numbers: Vec<_> = columns
                .iter()
                .map(|&column| row[column].as_str())
                .filter(|part| !part.is_empty())
                .collect();
            let text = respell(
                by_id[&[&row["lg_code"], &row["machiaza_id"]]],
                &numbers,
                level == "house",
                &mut random,
            );
            (text, row, numbers.join("-").nfkc().collect::<String>())
        });
        let cases: Vec<_> = cases.collect();
        let responses = look_up_addresses(
            &sandbox,
            cases.iter().map(|(text, ..)| text.clone() + "\n").collect::<String>(),
        );
        let mut missed = Vec::new();
        let mut wrong = Vec::new();
        let mut shared_spellings = 0;
        for ((text, row, number), response) in cases.iter().zip(&responses) {
            let is_expected_town = |result: &Value| {
                result["town_id"] == row["machiaza_id"]
                    && result["city_code"].as_str().map(append_check_digit).as_ref()
                        == Some(&row["lg_code"])
            };
            let is_correct = |result: &Value| {
                is_expected_town(result)
                    && result["level"] == level
                    && result["number"].as_str().unwrap_or_default() == number
            };
            let candidates = response["candidates"].as_array().unwrap();
            if !response["town"].is_null() && !is_expected_town(response) {
                wrong.push(text);
            } else if candidates.iter().any(is_correct) && spellings[&normalize_town_name(row)] > 1
            {
                shared_spellings += 1;
            } else if !is_correct(response) {
                missed.push(text);
            }
        }
        println!(
            "{level}: {} respelled, {shared_spellings} equal another entry, {} missed {:?}, in a wrong town {wrong:?}",
            cases.len(),
            missed.len(),
            &missed[..missed.len().min(12)]
        );
        assert!(wrong.is_empty() && missed.len() * 200 <= cases.len() - shared_spellings);
    }
}

/// Loads other geocoders' test cases. Each has the input, then the expected prefecture and
/// municipality, town parts, and numbers with the remaining text.
fn load_external_cases() -> Vec<(String, [String; 2], [String; 3], String)> {
    let mut cases = Vec::new();
    for row in read_rows("addresses/geolonia_addresses.csv") {
        let town = [row["町字"].clone(), String::new(), String::new()];
        cases.push((
            row["住所"].clone(),
            [row["都道府県"].clone(), row["市区町村"].clone()],
            town,
            row["番地号"].clone() + &row["その他"],
        ));
    }
    for file in std::fs::read_dir(get_shared_path("data/addresses/abr-geocoder")).unwrap() {
        for case in
            serde_json::from_slice::<Vec<Value>>(&std::fs::read(file.unwrap().path()).unwrap())
                .unwrap()
        {
            let result = &case["result"];
            let get_text = |name: &str| {
                result[name].as_str().map_or_else(
                    || result[name].as_u64().map_or_default(|n| n.to_string()),
                    Into::into,
                )
            };
            let numbers = ["blk_num", "rsdt_num", "rsdt_num2", "prc_num1", "prc_num2", "prc_num3"]
                .map(get_text)
                .join("-");
            let others: String = result["others"]
                .as_array()
                .unwrap()
                .iter()
                .map(|other| " ".to_owned() + other.as_str().unwrap())
                .collect();
            let [oaza, chome, koaza] = ["oaza_cho", "chome", "koaza"].map(get_text);
            // In Kyoto the koaza is a street, which comes first.
            let town = if get_text("city") == "京都市" {
                [koaza + &oaza, chome, String::new()]
            } else {
                [oaza, chome, koaza]
            };
            let city = [get_text("pref"), ["county", "city", "ward"].map(get_text).concat()];
            cases.push((
                case["query"]["input"].as_str().unwrap().into(),
                city,
                town,
                numbers + &others,
            ));
        }
    }
    cases
}

#[test]
#[ignore = "needs ../shared/data"]
fn results_match_the_test_cases_of_other_geocoders() {
    let sandbox = Sandbox::new();
    let cases = load_external_cases();
    let cities = read_rows("abr/mt_city_all.csv.zip");
    let get_city_parts = |row: &Row| ["county", "city", "ward"].map(|part| row[part].clone());
    let expected_towns: BTreeSet<_> = cases
        .iter()
        .filter(|case| !case.2.concat().is_empty())
        .map(|(_, city, town, _)| (city, town.concat()))
        .collect();
    let towns = expected_towns.into_iter().zip(1..).filter_map(|((city, name), id)| {
        let row = cities
            .iter()
            .find(|row| row["pref"] == city[0] && get_city_parts(row).concat() == city[1])?;
        let (.., parts, _) = cases
            .iter()
            .filter(|case| case.1 == *city && case.2.concat() == name)
            .min_by_key(|case| case.2[0].len())?;
        Some(build_town(
            row["lg_code"].get(..5)?,
            &get_city_parts(row).join("/"),
            id,
            &parts.join("/"),
        ))
    });
    ingest_towns(&sandbox, &towns.collect::<Vec<_>>());
    sandbox.run_ok(&["ingest", &get_shared_path("data/abr/mt_city_all.csv.zip")]);

    // The two geocoders differ in character width, and in the separator after a number.
    let normalize_text = |text: &str| {
        text.nfkc()
            .collect::<String>()
            .split([' ', '-'])
            .filter(|word| !word.is_empty())
            .collect::<String>()
    };
    let extract_numbers = |text: &str| -> Vec<String> {
        text.nfkc()
            .collect::<String>()
            .split(|c: char| !c.is_ascii_digit())
            .filter(|run| !run.is_empty())
            .map(Into::into)
            .collect()
    };
    let responses = look_up_addresses(
        &sandbox,
        cases.iter().map(|(input, ..)| input.clone() + "\n").collect::<String>(),
    );
    let mut mismatch_count = 0;
    for ((input, _, town, expected_suffix), response) in cases.iter().zip(&responses) {
        let [actual_town, number, rest] =
            ["town", "number", "rest"].map(|part| response[part].as_str().unwrap_or_default());
        let actual_suffix = format!("{number} {rest}");
        if (
            normalize_text(actual_town),
            normalize_text(&actual_suffix),
            extract_numbers(&actual_suffix),
        ) != (
            normalize_text(&town.concat()),
            normalize_text(expected_suffix),
            extract_numbers(expected_suffix),
        ) {
            mismatch_count += 1;
            println!(
                "{input}: {actual_town}|{number}|{rest}, and not {}|{}",
                town.concat(),
                expected_suffix.trim_matches('-')
            );
        }
    }
    println!("{mismatch_count} of {} differ", cases.len());
    assert!(mismatch_count * 100 <= cases.len());
}
