//! Parses the rows of a CSV download or a JSON response into sales.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, bail, ensure};
use compact_str::format_compact;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use tochi_formats::table::csv::CsvReader;
use tochi_formats::table::text_table;
use tochi_formats::{Feature, InputLocation, Text};
use tochi_geo::{Municipality, Region};
use tochi_model::layer::KIND;
use tochi_model::{Check, parse_date_numbers};
use unicode_normalization::UnicodeNormalization;

use super::measure::MeasureUnit;
use crate::layers::fields::build_layout_error;
use crate::layers::{FeatureCollector, build_properties, numbers, parse_area_code, to_text_value};

/// Each column's CSV heading in NFKC, and its JSON key. The required columns come first.
const COLUMNS: [[&str; 2]; 30] = [
    ["種類", "Type"],
    ["価格情報区分", "PriceCategory"],
    ["市区町村コード", "MunicipalityCode"],
    ["取引時期", "Period"],
    ["地区名", "DistrictName"],
    ["取引価格(総額)", "TradePrice"],
    ["面積(m2)", "Area"],
    ["市区町村名", "Municipality"],
    ["取引価格(m2単価)", "UnitPrice"],
    ["延床面積(m2)", "TotalFloorArea"],
    ["間口", "Frontage"],
    ["建築年", "BuildingYear"],
    ["最寄駅:名称", "NearestStation"],
    ["最寄駅:距離(分)", "TimeToNearestStation"],
    ["前面道路:幅員(m)", "Breadth"],
    ["建ぺい率(%)", "CoverageRatio"],
    ["容積率(%)", "FloorAreaRatio"],
    ["地域", "Region"],
    ["間取り", "FloorPlan"],
    ["土地の形状", "LandShape"],
    ["建物の構造", "Structure"],
    ["用途", "Use"],
    ["今後の利用目的", "Purpose"],
    ["前面道路:方位", "Direction"],
    ["前面道路:種類", "Classification"],
    ["都市計画", "CityPlanning"],
    ["改装", "Renovation"],
    ["取引の事情等", "Remarks"],
    // These are redundant, and are listed so that they are not reported as unread.
    ["都道府県名", "Prefecture"],
    ["坪単価", "PricePerUnit"],
];
const REQUIRED_COLUMN_COUNT: usize = 7;
/// The indexes in [`COLUMNS`] of the two columns that determine a sale's partition.
const MUNICIPALITY_CODE_INDEX: usize = 2;
const PERIOD_INDEX: usize = 3;

/// The cells of one sale, in the order of [`COLUMNS`].
type Row<'a> = [Cow<'a, str>; COLUMNS.len()];

pub(super) fn read_csv(collector: &mut FeatureCollector<'_>) -> Result<()> {
    let file = collector.file;
    let normalize = |name: &Text| {
        name.nfkc()
            .filter(|character| !character.is_whitespace())
            .collect::<String>()
            .to_lowercase()
    };
    let Some(rows) =
        CsvReader::open(file, |names| names.iter().any(|name| normalize(name) == "取引時期"))?
    else {
        bail!(build_layout_error(file, "the file has no column 取引時期"))
    };
    let names: Vec<_> = rows.column_names().iter().map(normalize).collect();
    let columns = COLUMNS.map(|[heading, _]| names.iter().position(|name| name == heading));
    if let Some(index) = columns[..REQUIRED_COLUMN_COUNT].iter().position(Option::is_none) {
        bail!(build_layout_error(file, format!("the file has no column {}", COLUMNS[index][0])));
    }
    for (index, name) in rows.column_names().iter().enumerate() {
        if !name.is_empty() && !columns.contains(&Some(index)) {
            collector.diagnostics.add("columns that are not read", name);
        }
    }
    let mut is_empty = true;
    rows.for_each(|cells| {
        is_empty = false;
        // A file with many years is read once for each partition, so other years are skipped early.
        let code = cells.get_code(columns[MUNICIPALITY_CODE_INDEX])?;
        let key = parse_partition_key(&code, &cells.get_text(columns[PERIOD_INDEX])?);
        if key.is_some_and(|(key, ..)| !collector.is_selected(&key)) {
            return Ok(());
        }
        let mut row = Row::default();
        for (text, column) in row.iter_mut().zip(columns) {
            *text = cells.get_text(column)?;
        }
        row[MUNICIPALITY_CODE_INDEX] = code;
        add_sale(&row, cells.location(), collector)
    })?;
    ensure!(!is_empty, file.error("the file has no sale").with_check(Check::Empty));
    Ok(())
}

pub(super) fn read_json_response(collector: &mut FeatureCollector<'_>) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Response<'a> {
        status: String,
        #[serde(borrow)]
        data: Vec<JsonRow<'a>>,
    }
    let file = collector.file;
    let json = text_table::read_text(file)?;
    let Response { status, data } = serde_json::from_str(&json).map_err(|error| {
        if error.is_data() { build_layout_error(file, error) } else { file.error(error) }
    })?;
    ensure!(
        status == "OK",
        file.error(format!("the response status is {status:?}, expected \"OK\""))
    );
    data.iter().zip(1..).try_for_each(|(JsonRow(row), number)| {
        add_sale(row, InputLocation::Feature(number), collector)
    })
}

/// One sale of a JSON response. Its cells borrow from the response where possible.
struct JsonRow<'a>(Row<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for JsonRow<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(JsonRow(Row::default()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for JsonRow<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sale")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        #[derive(serde::Deserialize)]
        struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);
        let mut present_mask = 0u32;
        while let Some(Borrowed(key)) = map.next_key()? {
            if let Some(index) = COLUMNS.iter().position(|[_, json_key]| *json_key == key) {
                let value = map.next_value::<Option<Borrowed<'_>>>()?;
                self.0[index] = value.map_or_default(|Borrowed(text)| text);
                present_mask |= 1 << index;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        let first_missing_index = present_mask.trailing_ones() as usize;
        match COLUMNS[..REQUIRED_COLUMN_COUNT].get(first_missing_index) {
            Some([_, key]) => Err(serde::de::Error::missing_field(key)),
            None => Ok(self),
        }
    }
}

/// Parses the year and the quarter from `2020年第2四半期` or `2nd quarter 2020`.
fn parse_period(text: &str) -> Option<(i64, i64)> {
    let (year, quarter) = match text.split_once("年第") {
        Some((year, quarter)) => (year, quarter.strip_suffix("四半期")?),
        None => text
            .split_once(" quarter ")
            .and_then(|(quarter, year)| Some((year, quarter.get(..1)?)))?,
    };
    let year = year.parse().ok().or_else(|| Some((*parse_date_numbers(year)?.first()?).into()))?;
    let quarter = numbers::parse_number(quarter)? as i64;
    ((2000..2200).contains(&year) && (1..=4).contains(&quarter)).then_some((year, quarter))
}

/// Returns a sale's partition key, which is `{prefecture}/{year}`, with its municipality, year and
/// quarter.
fn parse_partition_key(code: &str, period: &str) -> Option<(Text, Municipality, (i64, i64))> {
    let city = parse_area_code(code).filter(|city| !city.is_prefecture())?;
    let (year, quarter) = parse_period(period)?;
    Some((format_compact!("{:02}/{year}", city.prefecture_number()), city, (year, quarter)))
}

#[expect(clippy::too_many_lines, reason = "a line for each column")]
fn add_sale(
    row: &Row<'_>,
    location: InputLocation,
    collector: &mut FeatureCollector<'_>,
) -> Result<()> {
    let [
        kind,
        category,
        code,
        period,
        district,
        price,
        area,
        municipality,
        unit_price,
        floor_area,
        frontage,
        built,
        station,
        minutes,
        road_width,
        coverage,
        floor_ratio,
        region,
        floor_plan,
        shape,
        structure,
        usage,
        purpose,
        road_side,
        road,
        zoning,
        renovation,
        remarks,
        ..,
    ] = row.each_ref().map(|text| text.trim());
    let file = collector.file;
    let Some((key, city, (year, quarter))) = parse_partition_key(code, period) else {
        bail!(
            file.error(format!(
                "{code:?} and {period:?} are not a municipality's code and a quarter"
            ))
            .with_location(location)
            .with_check(Check::Column)
        )
    };
    let [kind, category] = [("types", kind), ("categories", category)].map(|(table, code)| {
        collector.context.decode_code(table, code, location, &mut collector.unknown_codes)
    });
    let parse_measure = |text: &str, unit: MeasureUnit| {
        unit.parse_measure(text).ok_or_else(|| {
            file.error(format!("{text:?} is not {}", unit.description()))
                .with_location(location)
                .with_check(Check::Column)
        })
    };
    let parse_exact = |text| parse_measure(text, MeasureUnit::Plain).map(|[exact, ..]| exact);
    let [area, area_min, area_max] = parse_measure(area, MeasureUnit::SquareMetres)?;
    let [floor_area, floor_area_min, floor_area_max] =
        parse_measure(floor_area, MeasureUnit::SquareMetres)?;
    let [frontage, frontage_min, _] = parse_measure(frontage, MeasureUnit::Metres)?;
    let [built, _, built_max] = parse_measure(built, MeasureUnit::Year)?;
    let [minutes, minutes_min, minutes_max] = parse_measure(minutes, MeasureUnit::Minutes)?;
    let layer_kind = kind.zip(category).map(|(kind, category)| {
        if category == "contract" { format_compact!("{kind}_contract") } else { kind.into() }
    });
    let properties = build_properties([
        (KIND, layer_kind.as_deref().into()),
        ("property_type", kind.into()),
        ("price_category", category.into()),
        ("year", year.into()),
        ("quarter", quarter.into()),
        ("municipality", to_text_value(municipality)),
        ("district", to_text_value(district)),
        ("price_yen", parse_exact(price)?),
        ("price_yen_m2", parse_exact(unit_price)?),
        ("area_m2", area),
        ("area_m2_min", area_min),
        ("area_m2_max", area_max),
        ("floor_area_m2", floor_area),
        ("floor_area_m2_min", floor_area_min),
        ("floor_area_m2_max", floor_area_max),
        ("frontage_m", frontage),
        ("frontage_m_min", frontage_min),
        ("built_year", built),
        ("built_year_max", built_max),
        ("station", to_text_value(station)),
        ("station_minutes", minutes),
        ("station_minutes_min", minutes_min),
        ("station_minutes_max", minutes_max),
        ("region", to_text_value(region)),
        ("floor_plan", to_text_value(floor_plan)),
        ("land_shape", to_text_value(shape)),
        ("structure", to_text_value(structure)),
        ("use", to_text_value(usage)),
        ("purpose", to_text_value(purpose)),
        ("road_side", to_text_value(road_side)),
        ("road_type", to_text_value(road)),
        ("road_width_m", parse_exact(road_width)?),
        ("use_zone", to_text_value(zoning)),
        ("coverage_percent", parse_exact(coverage)?),
        ("floor_area_percent", parse_exact(floor_ratio)?),
        ("renovation", to_text_value(renovation)),
        ("remarks", to_text_value(remarks)),
    ]);
    collector.add_feature(
        &key,
        Some(Region::Code(city)),
        Some(city),
        Feature { properties, location, ..Feature::default() },
    );
    Ok(())
}
