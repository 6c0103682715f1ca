//! Writes the sources that only add values to existing buildings: Wikidata and its photos, securities
//! filings, official building lists, Foursquare places and reverse geocoder responses.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use flate2::read::ZlibEncoder;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::escape_xml;

/// Returns one row of a SPARQL response, with any further `variables` as names and values.
pub fn build_wikidata_row(id: &str, [lon, lat]: [f64; 2], variables: &[(&str, &str)]) -> Value {
    let item = format!("http://www.wikidata.org/entity/{id}");
    let place = format!("Point({lon} {lat})");
    let cells = [("item", &*item), ("place", &place)].into_iter().chain(variables.iter().copied());
    cells.map(|(name, value)| (name, json!({ "value": value }))).collect()
}

/// Returns a SPARQL response of `rows`.
pub fn build_wikidata_response(rows: &[Value]) -> String {
    json!({ "head": { "vars": ["item", "place"] }, "results": { "bindings": rows } }).to_string()
}

/// Returns the Commons API response that describes the file `title`.
pub fn build_photo_description(title: &str, image_url: &str) -> String {
    build_photo_descriptions(&[(title, image_url)])
}

/// Returns the Commons API response that describes `photos`, each a title and the URL of its image.
pub fn build_photo_descriptions(photos: &[(&str, &str)]) -> String {
    let pages = photos.iter().zip(1..).map(|((title, image_url), page_id)| {
        let info = json!({
            "thumburl": image_url,
            "descriptionurl": format!("synthetic:{title}"),
            "extmetadata": {
                "Artist": { "value": "<b>tochi's generator</b>" },
                "LicenseShortName": { "value": "CC0" },
            },
        });
        (format!("{page_id}"), json!({ "title": format!("File:{title}"), "imageinfo": [info] }))
    });
    json!({ "query": { "pages": pages.collect::<Value>() } }).to_string()
}

/// Returns a PNG drawing of a tower against the sky.
pub fn draw_photo() -> Result<Vec<u8>> {
    let (width, height) = (320u32, 240u32);
    let pixel = |x: u32, y: u32| match (x, y) {
        (_, 220..) => [96, 128, 88],                                  // Ground
        (126..194, 26..) if x % 9 > 2 && y % 6 > 1 => [70, 104, 140], // Window
        (124..196, 24..) => [208, 212, 216],                          // Wall
        _ => [120 + (y / 3) as u8, 170 + (y / 4) as u8, 236],         // Sky
    };
    // Each scanline starts with filter type 0, which is no filter.
    let scanlines: Vec<u8> = (0..height)
        .flat_map(|y| [0].into_iter().chain((0..width).flat_map(move |x| pixel(x, y))))
        .collect();
    let mut image_data = b"IDAT".to_vec();
    ZlibEncoder::new(&scanlines[..], flate2::Compression::default())
        .read_to_end(&mut image_data)?;
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    // A chunk starts with its four-byte type, which its length excludes. The header declares 8-bit RGB.
    for chunk in [
        [&b"IHDR"[..], &width.to_be_bytes(), &height.to_be_bytes(), &[8, 2, 0, 0, 0]].concat(),
        image_data,
        b"IEND".to_vec(),
    ] {
        let mut crc = flate2::Crc::new();
        crc.update(&chunk);
        png.write_all(
            &[&(chunk.len() as u32 - 4).to_be_bytes()[..], &chunk, &crc.sum().to_be_bytes()]
                .concat(),
        )?;
    }
    Ok(png)
}

/// Returns an HTML table. In each of `rows`, `|` separates the cells.
pub fn build_html_table(rows: &[&str]) -> String {
    let rows: Vec<_> = rows
        .iter()
        .map(|row| format!("<tr><td>{}</td></tr>", escape_xml(row).replace('|', "</td><td>")))
        .collect();
    format!("<table>{}</table>", rows.concat())
}

/// Returns a securities report in XBRL, with `html` as its property table. A `filer` code that starts
/// with G is a fund, and any other is a company.
pub fn build_filing(filer: &str, period_end: &str, is_correction: bool, html: &str) -> String {
    let (taxonomy, code_element, name, block_element) = if filer.starts_with('G') {
        ("jpsps_cor", "FundCode", "架空投資法人", "MajorComponentsOfOtherInvestmentsTextBlock")
    } else {
        ("jpcrp_cor", "EDINETCode", "架空商事株式会社", "MajorFacilitiesTextBlock")
    };
    let metadata = [
        (code_element, filer),
        ("FilerNameInJapanese", name),
        ("CurrentPeriodEndDate", period_end),
        ("AmendmentFlag", if is_correction { "true" } else { "false" }),
    ];
    let metadata =
        metadata.map(|(name, value)| format!("<dei:{name}DEI>{value}</dei:{name}DEI>")).concat();
    format!(
        r#"<xbrl xmlns:dei="synthetic:dei" xmlns:{taxonomy}="synthetic:report">{metadata}<{taxonomy}:{block_element}>{}</{taxonomy}:{block_element}></xbrl>"#,
        escape_xml(html)
    )
}

/// Returns a Parquet file of `places`: each an ID, a name, a position and a closing date or `""`.
pub fn build_foursquare_file(places: &[(&str, &str, [f64; 2], &str)]) -> Result<Vec<u8>> {
    // Column indexes in `schema`.
    const LATITUDE: usize = 2;
    const LONGITUDE: usize = 3;
    const CATEGORIES: usize = 6;
    let schema = "message places {
        optional binary fsq_place_id (UTF8); optional binary name (UTF8); optional double latitude; optional double longitude;
        optional binary country (UTF8); optional binary date_closed (UTF8);
        optional group fsq_category_labels (LIST) { repeated group list { optional binary element (UTF8); } } }";
    let mut file = SerializedFileWriter::new(
        Vec::new(),
        Arc::new(parse_message_type(schema)?),
        Arc::default(),
    )?;
    let mut group = file.next_row_group()?;
    for column_index in 0..=CATEGORIES {
        let mut column = group.next_column()?.context("a column is missing")?;
        // Every value is present. A list element is nested three optional or repeated levels deep.
        let definition_levels = vec![if column_index == CATEGORIES { 3 } else { 1 }; places.len()];
        if matches!(column_index, LATITUDE | LONGITUDE) {
            let degrees: Vec<_> = places
                .iter()
                .map(|&(_, _, [lon, lat], _)| if column_index == LATITUDE { lat } else { lon })
                .collect();
            column.typed::<DoubleType>().write_batch(&degrees, Some(&definition_levels), None)?;
        } else {
            let texts: Vec<ByteArray> = places
                .iter()
                .map(|&(id, name, _, closed)| {
                    [id, name, "", "", "JP", closed, "Dining > Café"][column_index].into()
                })
                .collect();
            // Each list has one element, so each element starts a new row.
            let repetition_levels = vec![0; places.len()];
            column.typed::<ByteArrayType>().write_batch(
                &texts,
                Some(&definition_levels),
                (column_index == CATEGORIES).then_some(&repetition_levels[..]),
            )?;
        }
        column.close()?;
    }
    group.close()?;
    Ok(file.into_inner()?)
}

/// Returns a Nominatim reverse geocoding response.
pub fn build_reverse_response(
    prefecture_code: &str,
    city: &str,
    town: &str,
    number: &str,
) -> Value {
    let address = json!({
        "house_number": number,
        "neighbourhood": town,
        "city": city,
        "ISO3166-2-lvl4": format!("JP-{prefecture_code}"),
    });
    json!({ "place_id": 1, "address": address })
}
