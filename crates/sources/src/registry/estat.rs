//! Census small areas (小地域) from e-Stat. Their boundaries approximate those of machi-aza (町字), the
//! towns that addresses name. A file of census blocks (基本単位区) is dissolved into its small areas.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use tochi_formats::feature::wkb;
use tochi_formats::table::dbf::DbfReader;
use tochi_formats::vector::shapefile::Shapefile;
use tochi_formats::{Feature, FeatureSource, FileEntry, UndeclaredCrs};
use tochi_geo::{AreaCode, Bounds, Municipality, Point, Ring, Shape};
use tochi_model::census::list_census_municipalities;
use tochi_model::{Check, Confidence, Edition, Field, Method, Record, SkipReason, Source, Value};

use crate::http::{DownloadSpec, FetchSettings, Probe, Request, encode_query};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::probes;
use crate::source::{DetectedInput, RegistrySource};

const CENSUS_YEAR: u16 = 2020;
const KEY_COLUMN: &[&str] = &["KEY_CODE"];
/// The second spelling is that of the censuses up to 2015.
const NAME_COLUMN: &[&str] = &["S_NAME", "MOJI"];
/// The number of a census block, which only a file of blocks has. Its first six digits are the town and
/// the chome of its small area. `KEY_CODE` is then the number of an enumeration district.
const BLOCK_COLUMN: &[&str] = &["K_AREA"];
/// The value of the column `HCODE` for a body of water.
const WATER_HCODE: f64 = 8154.0;

pub struct SmallAreas;

impl RegistrySource for SmallAreas {
    fn source(&self) -> Source {
        Source::Estat
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        read_small_areas(document.as_shapefile()?)
    }

    fn reader_version(&self) -> u32 {
        2
    }

    /// Opens the Shapefiles themselves, which keeps the population and all other columns.
    fn open_features(
        &'static self,
        inputs: Vec<DetectedInput>,
    ) -> Result<Vec<FeatureSource<'static>>> {
        let layer = self.source().name();
        inputs
            .iter()
            .map(|input| Ok(open_shapefile(input.document.as_shapefile()?, layer)))
            .collect()
    }

    fn matches_document(&self, document: &Document) -> bool {
        matches!(document, Document::Shapefile(_))
            && parse_edition_from_name(document.main_file()).is_some()
    }

    fn matches_dbf_columns(&self, table: &DbfReader<'_>) -> bool {
        table.find_column(KEY_COLUMN).is_some() && table.find_column(NAME_COLUMN).is_some()
    }

    fn accepts_override(&self, document: &Document, _is_only_file: bool) -> bool {
        matches!(document, Document::Shapefile(_))
    }

    fn annotate_input(&self, input: &mut DetectedInput, _is_named_directly: bool) {
        input.edition = parse_edition_from_name(input.document.main_file()).unwrap_or_default();
    }

    fn plan_boundaries(&self, municipality: Municipality) -> Vec<DownloadSpec> {
        let query = encode_query(&[
            ("dlserveyId", &format!("A00200521{CENSUS_YEAR}")),
            ("code", &municipality.to_string()),
            ("coordSys", "1"),
            ("format", "shape"),
            ("downloadType", "5"),
            ("datum", "2011"),
        ]);
        let name = format!("r2ka{municipality}.zip");
        vec![DownloadSpec {
            edition: Edition::from_year(CENSUS_YEAR),
            municipality: Some(municipality),
            ..Request::new(Source::Estat, "estat_url", query, name).into()
        }]
    }

    fn plan_probes(
        &self,
        _: &FetchSettings,
        municipality: Option<Municipality>,
    ) -> Result<Vec<Probe>> {
        let samples = probes::list_sample_municipalities(municipality)?;
        let codes = samples.into_iter().flat_map(list_census_municipalities);
        let specs = codes.flat_map(|code| self.plan_boundaries(code));
        Ok(vec![probes::expect_records("e-Stat boundaries", &Self, specs)])
    }

    fn is_document_member(&self, member: &FileEntry) -> bool {
        member.has_extension("shp")
    }

    /// A census is final once it is published.
    fn refresh_interval_days(&self) -> i64 {
        365
    }

    fn record_noun(&self) -> &'static str {
        "area"
    }
}

/// Parses the census year in a name such as `h27ka13101` (Heisei 27) or `r2ka13101` (Reiwa 2). A
/// file of blocks has `kb` for `ka`.
fn parse_edition_from_name(shp: &FileEntry) -> Option<Edition> {
    let name = shp.name().to_lowercase();
    let (era, year) =
        name.split_once("ka").or_else(|| name.split_once("kb"))?.0.split_at_checked(1)?;
    let year_before_era = match era {
        "h" => 1988,
        "r" => 2018,
        _ => return None,
    };
    Some(Edition::from_year(year_before_era + u16::from(year.parse::<u8>().ok()?)))
}

/// Assumes JGD for a Shapefile without a `.prj`, since e-Stat offers no other datum.
fn open_shapefile(shapefile: &Shapefile, layer: &str) -> FeatureSource<'static> {
    let mut features = shapefile.clone().into_features(layer);
    features.undeclared_crs = UndeclaredCrs::AssumeJgd;
    features
}

/// A small area. One with detached pieces has a row for each.
struct SmallArea {
    name: String,
    city_name: String,
    pieces: Vec<Shape>,
}

impl SmallArea {
    fn into_record(self, code: &AreaCode) -> Record {
        let to_coded_value =
            |code: String, name: &str| Some(Value::coded(code, (!name.is_empty()).then_some(name)));
        let mut record = Record::new(Source::Estat, code);
        for (field, value) in [
            (Field::Municipality, to_coded_value(code.municipality().to_string(), &self.city_name)),
            (Field::MachiAza, to_coded_value(code.to_string(), &self.name)),
            (Field::Boundary, Shape::union(self.pieces).map(Value::Shape)),
        ] {
            record.add_fact(field, value, Method::Stated, Confidence::High);
        }
        record
    }
}

fn read_small_areas(shapefile: &Shapefile) -> Result<ParseResult> {
    let table = shapefile.open_table()?;
    let columns = [
        Some(table.require_column(KEY_COLUMN)?),
        Some(table.require_column(NAME_COLUMN)?),
        table.find_column(BLOCK_COLUMN),
        table.find_column(&["HCODE"]),
        table.find_column(&["CITY_NAME"]),
        table.find_column(&["GST_NAME"]),
        table.find_column(&["CSS_NAME"]),
    ];
    let mut rows = Vec::new();
    open_shapefile(shapefile, "").for_each(|feature| {
        rows.push(feature);
        Ok(())
    })?;

    let mut result = ParseResult { rows_read: rows.len(), ..ParseResult::default() };
    let mut areas = BTreeMap::<AreaCode, SmallArea>::new();
    for row in rows {
        let [key, name, block, hcode, city_name, county_or_city, ward_or_town] =
            columns.each_ref().map(|column| {
                let cell = row
                    .properties
                    .iter()
                    .find(|(name, _)| column.as_ref().is_some_and(|column| column.name == *name));
                cell.map_or_default(|(_, value)| value.to_string().trim().to_owned())
            });
        let mut skip_row =
            |cause| result.diagnostics.add_skipped(SkipReason::new("areas", cause), row.location);
        if hcode.parse() == Ok(WATER_HCODE) {
            skip_row("water");
            continue;
        }
        let Some(code) = parse_area_code(&key, &block) else {
            skip_row("no KEY_CODE of 9 or 11 digits");
            continue;
        };
        let rings = read_rings(&row).ok_or_else(|| {
            let error = shapefile.shp.error(format!("the small area {key} lies outside Japan"));
            error.with_location(row.location).with_check(Check::Area)
        })?;
        let Some(shape) = Shape::from_rings(rings) else {
            // Skip reasons are stored, and are keys of `left_out` in reports, so their wording is fixed.
            skip_row("no boundary that encloses any ground");
            continue;
        };
        if areas.contains_key(&code) {
            skip_row("a further piece, joined to its area");
        }
        let city_name =
            if city_name.is_empty() { county_or_city + &ward_or_town } else { city_name };
        let area = areas.entry(code).or_insert_with(|| SmallArea {
            name: name.clone(),
            city_name,
            pieces: Vec::new(),
        });
        // Some blocks of a chome are named after the town alone.
        if !block.is_empty() && name.starts_with(&area.name) {
            area.name = name;
        }
        area.pieces.push(shape);
    }
    result.records.extend(areas.into_iter().map(|(code, area)| area.into_record(&code)));
    if result.records.is_empty() {
        let causes = result.diagnostics.format_lines().map(|line| format!("; {line}"));
        let message = format!("the file holds no small area on land{}", causes.collect::<String>());
        bail!(shapefile.shp.error(message).with_check(Check::Empty));
    }
    Ok(result)
}

/// Returns the code of the small area of a row. `block` is empty unless the file has census blocks.
fn parse_area_code(key: &str, block: &str) -> Option<AreaCode> {
    if block.is_empty() {
        return key.parse().ok();
    }
    let town_and_chome = block.get(..6)?;
    // The code of a town without chome omits those two digits.
    let town = town_and_chome.strip_suffix("00").unwrap_or(town_and_chome);
    [key.get(..5)?, town].concat().parse().ok()
}

/// Returns the rings of `feature`, or `None` if a vertex is not near Japan.
fn read_rings(feature: &Feature) -> Option<Vec<Ring>> {
    let mut rings = Vec::new();
    wkb::for_each_part(&feature.geometry, |_, positions| {
        let vertices = positions
            .xy()
            .map(|[lon, lat]| Point::from_degrees(lon, lat).filter(|point| point.is_near_japan()));
        rings.push(vertices.collect::<Option<Ring>>());
    });
    rings.into_iter().collect()
}
