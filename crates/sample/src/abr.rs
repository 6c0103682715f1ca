//! Writes CSV tables in the format of the Address Base Registry, Japan's official address dataset.

use crate::pack;

/// A town, with its house numbers and lots.
#[derive(Clone, Default)]
pub struct Town {
    /// The municipality's five digits.
    pub code: String,
    /// County, city and ward.
    pub city: [String; 3],
    /// The town's ID within its municipality (`machiaza_id`).
    pub id: u32,
    /// The three levels of the town's name: ōaza (大字), chōme (丁目) and koaza (小字).
    pub parts: [String; 3],
    pub postcode: String,
    /// The representative point, as longitude and latitude.
    pub point: Option<[f64; 2]>,
    /// The block and house number of each house, and its position.
    pub houses: Vec<([u32; 2], [f64; 2])>,
    /// The lot and branch number of each lot, and its position.
    pub lots: Vec<([u32; 2], [f64; 2])>,
}

/// Appends the check digit to a five-digit municipality `code`.
pub fn append_check_digit(code: &str) -> String {
    let sum: u32 = code
        .chars()
        .filter_map(|digit| digit.to_digit(10))
        .zip([6, 5, 4, 3, 2])
        .map(|(digit, weight)| digit * weight)
        .sum();
    format!("{code}{}", (11 - sum % 11) % 10)
}

/// Returns the tables of towns, houses and lots, and those of their positions. Empty ones are omitted.
pub fn build_tables(towns: &[Town]) -> Vec<pack::File> {
    const NAMES: &str = "county,city,ward,oaza_cho,chome,koaza";
    const POSITION: &str = "rep_lon,rep_lat,rep_srid";
    let mut tables = [
        ("town", format!("{NAMES},post_code,ablt_date")),
        ("town_pos", POSITION.to_owned()),
        ("rsdtdsp_rsdt", format!("blk_id,rsdt_id,{NAMES},blk_num,rsdt_num")),
        ("rsdtdsp_rsdt_pos", format!("blk_id,rsdt_id,{POSITION}")),
        ("parcel", format!("prc_id,{NAMES},prc_num1,prc_num2,prc_num3")),
        ("parcel_pos", format!("prc_id,{POSITION}")),
    ]
    .map(|(name, columns)| (name, vec![format!("lg_code,machiaza_id,{columns}")]));
    let format_position = |[lon, lat]: [f64; 2]| format!("{lon:.9},{lat:.9},EPSG:6668");
    let [town_rows, town_points, house_rows, house_points, lot_rows, lot_points] =
        tables.each_mut().map(|(_, rows)| rows);
    for town in towns {
        let key = format!("{},{:07}", append_check_digit(&town.code), town.id);
        let names = [town.city.join(","), town.parts.join(",")].join(",");
        town_rows.push(format!("{key},{names},{},", town.postcode));
        town_points.extend(town.point.map(|point| format!("{key},{}", format_position(point))));
        for &([block, house], point) in &town.houses {
            let house_id = format!("{block:03},{house:03}");
            house_rows.push(format!("{key},{house_id},{names},{block},{house}"));
            house_points.push(format!("{key},{house_id},{}", format_position(point)));
        }
        for &([lot, branch], point) in &town.lots {
            let lot_id = format!("{lot:05}{branch:05}00000");
            lot_rows.push(format!("{key},{lot_id},{names},{lot},{branch},"));
            lot_points.push(format!("{key},{lot_id},{}", format_position(point)));
        }
    }
    // The first row of each table is its header.
    tables
        .into_iter()
        .filter(|(_, rows)| rows.len() > 1)
        .map(|(name, rows)| {
            (format!("mt_{name}_synthetic.csv"), (rows.join("\r\n") + "\r\n").into())
        })
        .collect()
}
