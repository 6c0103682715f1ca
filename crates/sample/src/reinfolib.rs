//! Writes API responses and CSV downloads of the Real Estate Information Library (不動産情報ライブラリ).

use fastrand::Rng;
use serde_json::json;
use tochi_geo::{Cell, CellSize};

use crate::{Ring, pack};

/// The property types: land with a building, land alone, and a used condominium.
pub const TYPES: [&str; 3] = ["宅地(土地と建物)", "宅地(土地)", "中古マンション等"];
/// The price categories: a surveyed transaction price, and a contract price reported by a broker.
pub const CATEGORIES: [&str; 2] = ["不動産取引価格情報", "成約価格情報"];

/// One property transaction.
#[derive(Clone)]
pub struct Sale {
    /// The municipality's five-digit code.
    pub city: String,
    /// The name of the town, without its chōme.
    pub district: String,
    /// One of [`TYPES`].
    pub kind: &'static str,
    /// One of [`CATEGORIES`].
    pub category: &'static str,
    pub year: u16,
    pub quarter: u8,
    /// The total price, in yen.
    pub price: u64,
    /// The area in the published form, which can be text such as `2,000㎡以上`.
    pub area: String,
}

impl Sale {
    /// Returns a random sale at 60% to 140% of `yen_per_m2`, rounded down to 100,000 yen.
    pub fn random(
        city: &str,
        district: &str,
        (year, quarter): (u16, u8),
        yen_per_m2: u64,
        random: &mut Rng,
    ) -> Self {
        let area = random.u64(8..50) * 5;
        Self {
            city: city.into(),
            district: district.into(),
            kind: TYPES[random.usize(..TYPES.len())],
            category: CATEGORIES[usize::from(year >= 2021 && random.u8(..4) == 0)],
            year,
            quarter,
            price: (area * yen_per_m2 * random.u64(60..140) / 10_000_000).max(1) * 100_000,
            area: area.to_string(),
        }
    }

    fn format_period(&self) -> String {
        format!("{}年第{}四半期", self.year, self.quarter)
    }
}

/// Returns a response of the transactions API (XIT001). The texts of `sales` must not need JSON escaping.
pub fn build_sales_response(sales: &[Sale]) -> String {
    let row = |sale @ Sale { city, district, kind, category, price, area, .. }: &Sale| {
        format!(
            r#"{{"PriceCategory":"{category}","Type":"{kind}","Region":"住宅地","MunicipalityCode":"{city}","Prefecture":"架空県","Municipality":"架空市","DistrictName":"{district}","TradePrice":"{price}","PricePerUnit":"","FloorPlan":"","Area":"{area}","UnitPrice":"","LandShape":"ほぼ長方形","Frontage":"9.5","TotalFloorArea":"95","BuildingYear":"{}年","Structure":"木造","Use":"住宅","Purpose":"住宅","Direction":"南","Classification":"市道","Breadth":"6","CityPlanning":"第１種住居地域","CoverageRatio":"60","FloorAreaRatio":"200","Period":"{}","Renovation":"","Remarks":""}}"#,
            1965 + price / 100_000 % 40,
            sale.format_period()
        )
    };
    format!(r#"{{"status":"OK","data":[{}]}}"#, sales.iter().map(row).collect::<Vec<_>>().join(","))
}

/// Returns a CSV download in cp932, with a subset of the published columns.
pub fn build_sales_csv(sales: &[Sale]) -> Vec<u8> {
    let row = |sale @ Sale { city, district, kind, category, price, area, .. }: &Sale| {
        format!(
            "\"{kind}\",\"{category}\",\"{city}\",\"架空市\",\"{district}\",{price},\"{area}\",\"{}\"\r\n",
            sale.format_period()
        )
    };
    let header = "種類,価格情報区分,市区町村コード,市区町村名,地区名,取引価格（総額）,面積（㎡）,取引時期\r\n";
    pack::encode_cp932(&(header.to_owned() + &sales.iter().map(row).collect::<String>()))
}

/// Returns a response of the liquefaction API (XKT025). Each of `cells` is a 250 m cell and its level.
pub fn build_liquefaction_response(cells: &[(Cell, u8)]) -> String {
    let feature = |&(cell, level): &(Cell, u8)| {
        let size = CellSize::QuarterKilometre;
        let vertices = cell.vertices(size);
        let ring: Vec<_> = vertices.iter().chain(&vertices[..1]).collect();
        json!({
            "type": "Feature",
            "properties": {
                "mesh_code": cell.code(size).to_string(),
                "liquefaction_tendency_level": level,
                "note": "架空",
                "topographic_classification_name_ja": "架空の低地",
            },
            "geometry": { "type": "Polygon", "coordinates": [ring] },
        })
    };
    let features: Vec<_> = cells.iter().map(feature).collect();
    json!({ "type": "FeatureCollection", "features": features }).to_string()
}

/// Returns a response of the disaster history API (XST001). Each of `disasters` is an outline, the code
/// of its type, and its date as `YYYYMMDD` with zeros for the unknown parts.
pub fn build_disaster_history_response(disasters: &[(Ring, &str, &str)]) -> String {
    let feature = |(outline, code, date): &(Ring, &str, &str)| {
        let ring: Vec<_> = outline.iter().chain(outline.first()).collect();
        json!({
            "type": "Feature",
            "properties": {
                "disastertype_code": code,
                "disaster_date": date,
                "disaster_source": "架空の水害調査",
            },
            "geometry": { "type": "Polygon", "coordinates": [ring] },
        })
    };
    let features: Vec<_> = disasters.iter().map(feature).collect();
    json!({ "type": "FeatureCollection", "features": features }).to_string()
}
