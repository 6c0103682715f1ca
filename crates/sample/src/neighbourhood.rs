//! Stations, schools and school districts of 国土数値情報, and the evacuation sites of 国土地理院.

use anyhow::Result;
use serde_json::{Map, Value, json};
use tochi_geo::Municipality;

use crate::pack::{self, File};
use crate::{Ring, ksj};

/// The columns of an evacuation site's hazards, in the publisher's order.
pub const HAZARD_COLUMNS: [&str; 8] = [
    "洪水",
    "崖崩れ、土石流及び地滑り",
    "高潮",
    "地震",
    "津波",
    "大規模な火事",
    "内水氾濫",
    "火山現象",
];

/// The first year of S12, and the number of its first column.
const FIRST_PASSENGER_YEAR: u16 = 2011;
const FIRST_PASSENGER_COLUMN: u16 = 6;
/// Half the length of a platform, in degrees of longitude.
const HALF_PLATFORM_DEGREES: f64 = 0.0008;

/// One line's platform at a station.
pub struct Station<'a> {
    pub name: &'a str,
    /// The code that all platforms of the station share.
    pub group_code: &'a str,
    pub line: &'a str,
    pub operator: &'a str,
    pub position: [f64; 2],
    /// The duplicate code and the availability code. `[1, 1]` means that this row has the count.
    pub codes: [u8; 2],
    pub passengers: u32,
}

/// A school that a municipality runs.
pub struct School<'a> {
    pub name: &'a str,
    /// The kind of school, such as 16001 for an elementary school.
    pub class_code: u32,
    /// 1 for an open school, and 2 for a closed one.
    pub status_code: u8,
    pub position: [f64; 2],
}

fn build_geojson(features: impl Iterator<Item = (Value, Value)>) -> Vec<u8> {
    let build_feature = |(properties, geometry): (Value, Value)| json!({ "type": "Feature", "properties": properties, "geometry": geometry });
    let features: Vec<_> = features.map(build_feature).collect();
    json!({ "type": "FeatureCollection", "features": features }).to_string().into_bytes()
}

/// Returns the nationwide passenger counts (S12) up to `year`. Each earlier year has half the count.
pub fn build_stations(year: u16, stations: &[Station<'_>]) -> Result<File> {
    let build_feature = |(station, serial): (&Station<'_>, u32)| {
        let mut properties = Map::new();
        for (column, value) in [
            ("S12_001", json!(station.name)),
            ("S12_001c", json!(format!("{serial:06}"))),
            ("S12_001g", json!(station.group_code)),
            ("S12_002", json!(station.operator)),
            ("S12_003", json!(station.line)),
            ("S12_004", json!(12)),
            ("S12_005", json!(4)),
        ] {
            properties.insert(column.into(), value);
        }
        let [duplicate_code, availability_code] = station.codes;
        let yearly_values = (FIRST_PASSENGER_YEAR..=year).flat_map(|past_year| {
            let count = if past_year == year { station.passengers } else { station.passengers / 2 };
            [json!(duplicate_code), json!(availability_code), Value::Null, json!(count)]
        });
        let columns = (FIRST_PASSENGER_COLUMN..).map(|number| format!("S12_{number:03}"));
        properties.extend(columns.zip(yearly_values));
        let [lon, lat] = station.position;
        let platform = [[lon - HALF_PLATFORM_DEGREES, lat], [lon + HALF_PLATFORM_DEGREES, lat]];
        (Value::Object(properties), json!({ "type": "LineString", "coordinates": platform }))
    };
    let stem = format!("S12-{:02}", (year + 1) % 100);
    let member = (
        format!("{stem}_GML/UTF-8/{stem}_NumberOfPassengers.geojson"),
        build_geojson(stations.iter().zip(1..).map(build_feature)),
    );
    Ok((format!("{stem}_GML.zip"), pack::build_zip([member])?))
}

/// Returns the schools (P29) of the prefecture of `municipality`, in the layout of 2023.
pub fn build_schools(year: u16, municipality: &str, schools: &[School<'_>]) -> Result<File> {
    let build_feature = |(school, serial): (&School<'_>, u32)| {
        let properties = json!({
            "P29_001": municipality,
            "P29_002": format!("X{serial:012}"),
            "P29_003": school.class_code,
            "P29_004": school.name,
            "P29_005": format!("架空市{serial}番"),
            "P29_006": 3,
            "P29_007": school.status_code,
            "P29_008": "00",
            "P29_009": null,
        });
        (properties, json!({ "type": "Point", "coordinates": school.position }))
    };
    let stem = format_stem("P29", year, municipality)?;
    let text = build_geojson(schools.iter().zip(1..).map(build_feature));
    Ok((format!("{stem}_GML.zip"), pack::build_zip([(format!("{stem}.geojson"), text)])?))
}

/// Returns the districts of `dataset`, which is `A27` for elementary schools and `A32` for junior high
/// schools. Each of `districts` is a school's name and a polygon.
pub fn build_school_districts(
    dataset: &str,
    year: u16,
    municipality: &str,
    districts: &[(&str, Ring)],
) -> Result<File> {
    let stem = format_stem(dataset, year, municipality)?;
    let columns: Vec<_> = (1..=5).map(|number| format!("{dataset}_{number:03}")).collect();
    let zones = districts.iter().zip(1..).map(|((school, ring), serial): (_, u32)| {
        let values = [
            municipality.to_owned(),
            "架空市立".to_owned(),
            format!("X{serial:012}"),
            (*school).to_owned(),
            format!("架空市{serial}番"),
        ];
        (ring.clone(), Vec::from(values))
    });
    let shapefile = ksj::build_zone_shapefile(&stem, &columns.join(" "), zones);
    ksj::build_zip_archive(&format!("{stem}_GML"), [shapefile])
}

/// Returns the evacuation sites of the prefecture of `municipality`. Each of `sites` has a name, a
/// position and some of [`HAZARD_COLUMNS`].
pub fn build_shelters(municipality: &str, sites: &[(&str, [f64; 2], &[&str])]) -> File {
    let header = format!(
        "\u{feff}NO,共通ID,施設・場所名,住所,{},指定避難所との住所同一,緯度,経度,備考\r\n",
        HAZARD_COLUMNS.join(",")
    );
    let rows = sites.iter().zip(1_u32..).map(|(&(name, [lon, lat], hazards), serial)| {
        let flags = HAZARD_COLUMNS.map(|column| if hazards.contains(&column) { "1" } else { "" });
        let flags = flags.join(",");
        let id = format!("E{municipality}{serial:05}201");
        format!("{serial},{id},{name},架空市{serial}番,{flags},1,{lat},{lon},\r\n")
    });
    let text: String = [header].into_iter().chain(rows).collect();
    let prefecture_code = municipality.get(..2).unwrap_or_default();
    (format!("{prefecture_code}000_2.csv"), text.into_bytes())
}

/// Returns the stem of a prefecture's file, such as `P29-23_11`.
fn format_stem(dataset: &str, year: u16, municipality: &str) -> Result<String> {
    let prefecture_code = municipality.parse::<Municipality>()?.prefecture_code();
    Ok(format!("{dataset}-{:02}_{prefecture_code}", year % 100))
}
