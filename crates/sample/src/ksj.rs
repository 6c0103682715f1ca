//! Writes the web pages and the downloads of National Land Numerical Information (国土数値情報, KSJ).

use anyhow::Result;
use serde_json::{Map, json};
use tochi_geo::{Datum, Municipality};

use crate::Ring;
use crate::pack::{self, File};

/// The terms of use of an open dataset, as its page states them.
pub const OPEN_TERMS: &str = "オープンデータ（CC_BY_4.0）";
/// The width in bytes of each text column of a zone Shapefile.
const ZONE_COLUMN_WIDTH: u8 = 32;
/// A land price record has one price column for each year from this one.
const FIRST_PRICE_YEAR: u16 = 1983;
/// The number of the price column for `FIRST_PRICE_YEAR`.
const FIRST_PRICE_COLUMN: u16 = 62;

/// Returns the index of all datasets, with links to `pages` such as `L03-b-2021`.
pub fn build_index_page(pages: &[&str]) -> String {
    let links = pages
        .iter()
        .map(|page| format!(r#"<li><a href="./datalist/KsjTmplt-{page}.html">架空</a></li>"#));
    format!("<html><body><ul>{}</ul></body></html>", links.collect::<Vec<_>>().concat())
}

/// Returns the page of a dataset, with a row for each of `files` and its year.
pub fn build_dataset_page(terms: &str, files: &[(u16, &File)]) -> String {
    let row = |(year, (name, bytes)): &(u16, &File)| {
        let size = format!("{:.3}KB", bytes.len() as f64 / 1024.0);
        let datum = if name.contains("-tky") { "日本測地系" } else { "世界測地系" };
        format!(
            r#"<tr><td>架空</td><td>{datum}</td><td>{year}年</td><td><a onclick="javascript:DownLd('{size}','{name}','../data/{name}' ,this);"></a></td></tr>"#
        )
    };
    format!(
        "<html><body><table><tr><th>このデータの使用許諾条件</th><td>{terms}</td></tr></table><table>{}</table></body></html>",
        files.iter().map(row).collect::<Vec<_>>().concat()
    )
}

/// A zone's outline, and the text of each column.
pub type Zone = (Ring, Vec<String>);

/// Returns one Shapefile of `zones`. `columns` is a list of names separated by spaces.
pub fn build_zone_shapefile(
    stem: &str,
    columns: &str,
    zones: impl IntoIterator<Item = Zone>,
) -> Result<Vec<File>> {
    pack::build_shapefile(
        stem,
        Some(Datum::Jgd),
        &columns.split(' ').map(|name| (name, ZONE_COLUMN_WIDTH)).collect::<Vec<_>>(),
        zones,
    )
}

/// Returns `{stem}.zip`, which contains the files of each of `members`.
pub fn build_zip_archive(
    stem: &str,
    members: impl IntoIterator<Item = Result<Vec<File>>>,
) -> Result<File> {
    Ok((
        format!("{stem}.zip"),
        pack::build_zip(members.into_iter().collect::<Result<Vec<_>>>()?.concat())?,
    ))
}

/// Returns the page of the urban planning dataset (A55), and the script that lists its files.
pub fn build_scripted_page(year: u16, files: &[&File]) -> [String; 2] {
    let row = |(name, _): &&File| {
        json!({
            "year": format!("{year}年度"),
            "file": name,
            "dl": format!("/ksj/gml/data/{name}"),
            "filecapacity": "1MB",
            "CS": "世界測地系",
        })
    };
    [
        build_dataset_page(OPEN_TERMS, &[]).replace(
            "<body>",
            &format!(r#"<body><script src="/ksj/js/tokei_data{year}.js"></script>"#),
        ),
        format!("const tokei_data{year}={};", files.iter().map(row).collect::<serde_json::Value>()),
    ]
}

/// Returns one prefecture's boundaries (N03). Each of `areas` is a municipality code and a polygon.
pub fn build_boundaries(year: u16, areas: &[(&str, Ring)]) -> Result<File> {
    let prefecture = areas.first().map_or("", |(code, _)| code).parse::<Municipality>()?;
    let stem = format!("N03-{year}0101_{}", prefecture.prefecture_code());
    let columns =
        ["N03_001", "N03_002", "N03_003", "N03_004", "N03_005", "N03_007"].map(|name| (name, 20));
    let rows = areas.iter().map(|(code, ring)| {
        (
            ring.clone(),
            [prefecture.prefecture_name(), "", "", "架空市", "", code].map(Into::into).into(),
        )
    });
    Ok((
        format!("{stem}_GML.zip"),
        pack::build_zip(pack::build_shapefile(&stem, Some(Datum::Jgd), &columns, rows)?)?,
    ))
}

/// Returns one prefecture's large fills (A54) in `municipality`. Each of `fills` is an outline and the
/// code of its type.
pub fn build_large_fills(municipality: &str, fills: &[(Ring, u8)]) -> Result<File> {
    let prefecture = municipality.parse::<Municipality>()?.prefecture_code();
    let zones = fills.iter().zip(1..).map(|((ring, code), number): (_, u32)| {
        let row = format!("{code},{prefecture},{municipality},架空市,{number}");
        (ring.clone(), row.split(',').map(String::from).collect())
    });
    let stem = format!("A54-23_{prefecture}");
    let member = build_zone_shapefile(&stem, "A54_001 A54_002 A54_004 A54_005 A54_006", zones);
    build_zip_archive(&format!("{stem}_SHP"), [member])
}

/// Returns one prefecture's disaster danger zones (A48), which `municipality` has designated. Each of
/// `zones` is an outline and the code of its reason.
pub fn build_disaster_zones(municipality: &str, zones: &[(Ring, u8)]) -> Result<File> {
    let code = municipality.parse::<Municipality>()?;
    let zones = zones.iter().zip(1..).map(|((ring, reason), number): (_, u32)| {
        let row = format!(
            "{},{municipality},2,第{number}地区,架空市,{reason},架空の理由,2020/4/1,告示第{number}号,架空市災害危険区域条例,第1種",
            code.prefecture_name()
        );
        (ring.clone(), row.split(',').map(String::from).collect())
    });
    let stem = format!("A48-21_{}", code.prefecture_code());
    let columns = [1, 3, 4, 5, 6, 7, 8, 9, 10, 11, 14].map(|number| format!("A48_{number:03}"));
    let member = build_zone_shapefile(&stem, &columns.join(" "), zones);
    build_zip_archive(&format!("{stem}_GML"), [member])
}

/// Returns one prefecture's land prices (L01) in the layout used from 2024. Each of `sites` is a
/// municipality code, a position and a price, which is repeated for the last three years.
pub fn build_land_prices(year: u16, sites: &[(&str, [f64; 2], u32)]) -> Result<File> {
    let prefecture = sites.first().map_or("", |site| site.0).parse::<Municipality>()?;
    let stem = format!("L01-{:02}_{}", year % 100, prefecture.prefecture_code());
    let feature = |(&(code, position, price), serial): (&(&str, [f64; 2], u32), u32)| {
        // By column number: municipality, use class, serial number, year, price per m², rate of change,
        // location and lot area.
        let attributes = [
            (1, json!(code)),
            (2, json!("000")),
            (3, json!(format!("{serial:03}"))),
            (7, json!(year)),
            (8, json!(price)),
            (9, json!(0.0)),
            (25, json!(format!("架空市{serial}番"))),
            (27, json!(150)),
        ];
        let history = (FIRST_PRICE_YEAR..=year).map(|past_year| {
            let column_number = past_year - FIRST_PRICE_YEAR + FIRST_PRICE_COLUMN;
            (column_number, json!(if past_year + 3 > year { price } else { 0 }))
        });
        // Later entries replace the placeholders when they are collected into the map.
        let placeholders = (1..FIRST_PRICE_COLUMN).map(|number| (number, json!("_")));
        let columns = placeholders.chain(attributes).chain(history);
        let properties: Map<_, _> =
            columns.map(|(number, value)| (format!("L01_{number:03}"), value)).collect();
        let geometry = json!({ "type": "Point", "coordinates": position });
        json!({ "type": "Feature", "properties": properties, "geometry": geometry })
    };
    let features: Vec<_> = sites.iter().zip(1..).map(feature).collect();
    let text = json!({ "type": "FeatureCollection", "features": features }).to_string();
    Ok((
        format!("{stem}_GML.zip"),
        pack::build_zip([(format!("{stem}.geojson"), text.into_bytes())])?,
    ))
}
