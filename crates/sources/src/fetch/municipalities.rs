//! The list of municipality codes (行政区域コード) of 国土数値情報. It resolves the names of areas when
//! the Address Base Registry's table cannot be downloaded, as from outside Japan.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use tochi_address::City;
use tochi_formats::FileEntry;
use tochi_formats::table::text_table::{self, TextTable};
use tochi_geo::Municipality;
use tochi_model::{SourceName, census};

use crate::http::{Client, Request};

const FILE_NAME: &str = "AdminiBoundary_CD.xlsx";
/// The layer whose features the list describes, and whose publisher's policy applies to the request.
const LAYER_NAME: &str = "boundaries";
/// The headings of the code, the name, the kind of revision and the name after it. A heading also
/// matches a longer one, and the first such column counts, since the later one has the kana.
const HEADINGS: [&str; 4] = ["行政区域コード", "市区町村名", "コードの改定区分", "改正後の名称"];
/// The kind of revision of a code that is no longer in use.
const ABOLISHED: &str = "欠番";
/// The wards of 2024, which the list can lack, since it is revised only every few years.
const RECENT_WARDS: [(&str, &str); 3] =
    [("22138", "浜松市中央区"), ("22139", "浜松市浜名区"), ("22140", "浜松市天竜区")];

/// Returns the request for the list.
pub(super) fn build_list_request() -> Request {
    let path = format!("gml/codelist/{FILE_NAME}");
    Request::new(SourceName::Layer(LAYER_NAME.into()), "ksj_url", path, FILE_NAME)
}

/// Downloads the current municipalities, sorted by code. The list has no county (郡) and no position.
pub fn fetch_municipalities(client: &Client<'_>) -> Result<Vec<City>> {
    read_municipalities(&client.get_entry(&build_list_request())?)
}

pub(super) fn read_municipalities(file: &FileEntry) -> Result<Vec<City>> {
    let table = text_table::read_tables(file, |_| true)?.into_iter().next().unwrap_or_default();
    Ok(parse_municipalities(&table).map_err(|error| file.error(error))?)
}

fn parse_municipalities(table: &TextTable) -> Result<Vec<City>> {
    let header = table
        .iter()
        .enumerate()
        .find_map(|(row_index, (_, cells))| Some((row_index, find_columns(cells)?)));
    let Some((header_index, columns)) = header else {
        bail!("no row has the headings {}", HEADINGS.join(", "));
    };
    let mut names = BTreeMap::new();
    for (row_number, cells) in &table[header_index + 1..] {
        let [code, name, revision, new_name] =
            columns.map(|column| cells.get(column).map_or("", |cell| cell.trim()));
        // The row of a prefecture has no name in this column.
        if name.is_empty() || revision == ABOLISHED {
            continue;
        }
        // A numeric cell has no leading zero.
        let code: Municipality =
            format!("{code:0>5}").parse().map_err(|error| anyhow!("row {row_number}: {error}"))?;
        // A renamed municipality may also have a row without a revision, which is the current one.
        if revision.is_empty() {
            names.insert(code, name);
        } else {
            names.entry(code).or_insert(if new_name.is_empty() { name } else { new_name });
        }
    }
    ensure!(!names.is_empty(), "the list has no municipality");
    for (code, name) in RECENT_WARDS {
        let code = code.parse()?;
        for former_ward in census::list_census_municipalities(code) {
            if names.remove(&former_ward).is_some() {
                names.insert(code, name);
            }
        }
    }
    // Without the county, 北海道泊村 would be ambiguous between a covered village and an uncovered one.
    names.retain(|&code, _| census::is_covered(code));
    Ok(names.keys().map(|&code| build_city(code, &names)).collect())
}

/// Returns the index of the column of each of [`HEADINGS`], if `cells` are the header row.
fn find_columns(cells: &[String]) -> Option<[usize; 4]> {
    let indexes = HEADINGS.into_iter().map(|heading| {
        cells.iter().position(|cell| cell.replace(char::is_whitespace, "").starts_with(heading))
    });
    indexes.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Builds the entry for `code`. The listed name of a ward starts with that of its designated city.
fn build_city(code: Municipality, names: &BTreeMap<Municipality, &str>) -> City {
    let full_name = names[&code];
    let (city, ward) = code
        .designated_city()
        .and_then(|city_code| names.get(&city_code))
        .and_then(|&city| Some((city, full_name.strip_prefix(city)?)))
        .unwrap_or((full_name, ""));
    City { code, county: String::new(), city: city.into(), ward: ward.into(), point: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_rows(rows: &[&str]) -> Result<Vec<String>> {
        let table: TextTable =
            (1..).zip(rows.iter().map(|row| row.split(',').map(Into::into).collect())).collect();
        let format_city = |city: City| format!("{} {} {}", city.code, city.city, city.ward);
        Ok(parse_municipalities(&table)?.into_iter().map(format_city).collect())
    }

    const HEADER: &str =
        "行政区域コード,市区町村名\n（漢字）,市区町村名（ｶﾅ）,コードの\n改定区分,改正後の名称";

    #[test]
    fn only_current_names_are_listed_and_wards_are_split_from_their_city() {
        let rows = [
            "行政区域コード",
            HEADER,
            "1000,,,,",
            "1100,甲市,ｺｳｼ,,",
            "1101,甲市乙区,,,",
            "11901,旧町,,欠番,甲市",
            "11902,旧市,,変更なし（名称変更）,丙市",
            "11903,丁市,,,",
            "11903,古市,,変更なし（名称変更）,中市",
        ];
        assert_eq!(
            parse_rows(&rows).unwrap(),
            ["01100 甲市 ", "01101 甲市 乙区", "11902 丙市 ", "11903 丁市 "]
        );
    }

    #[test]
    fn a_list_in_another_layout_is_an_error() {
        let get_error = |rows: &[&str]| parse_rows(rows).unwrap_err().to_string();
        assert!(get_error(&["code,name", "11901,甲市"]).contains("no row has the headings"));
        assert!(get_error(&[HEADER]).contains("no municipality"));
        assert!(get_error(&[HEADER, "x,甲市,,,"]).starts_with("row 2: "));
    }
}
