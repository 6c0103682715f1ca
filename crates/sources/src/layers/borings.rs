//! Reads boring logs in the ministry's XML exchange format (ボーリング交換用データ).
//!
//! Only the elements named here are kept, so the surveyors' names and telephone numbers are never
//! published.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::json;
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::xml::XmlReader;
use tochi_formats::{Feature, FileEntry, InputLocation, Text, Value};
use tochi_geo::{Datum, FirstMesh};
use tochi_model::layer::TownCentroids;
use tochi_model::{Check, Diagnostics, SkipReason};

use super::fetch::{Selection, SelectionAxis, kunijiban};
use super::fields::build_layout_error;
use super::merge::{FileFeatures, deduplicate_features};
use super::reader::LayerReader;
use super::{FeatureCollector, build_properties, numbers, to_text_value};
use crate::http::{Client, DownloadSpec, Probe};
use crate::parse::Document;
use crate::recipe::Recipe;

const ROOT_ELEMENT: &str = "ボーリング情報";
/// The penetration that the N-value of a standard penetration test refers to.
const STANDARD_PENETRATION_MM: f64 = 300.0;
/// How far a water level can be below the stated length, since a penetration test deepens the hole.
const MAX_EXCESS_DEPTH_M: f64 = 1.0;
/// The numbers that mean a missing water level, with either sign.
const WATER_LEVEL_PLACEHOLDERS: [f64; 8] =
    [99.9, 99.99, 999.0, 999.9, 999.99, 9999.0, 9999.9, 9999.99];
const DRY_REMARKS: [&str; 2] = ["水位無し", "水位なし"];
/// The texts that mean a missing number.
const BLANK_TEXTS: [&str; 3] = ["", "-", "－"];

/// The element names and units that differ between versions of the DTD.
struct DtdVersion {
    number: &'static str,
    stratum_element: &'static str,
    /// The child of a stratum with its soil name, without the stratum's prefix.
    soil_element: &'static str,
    length_element: &'static str,
    /// The size of the unit in which penetration is given.
    mm_per_unit: f64,
}

static DTD_VERSIONS: [DtdVersion; 3] = [
    DtdVersion {
        number: "2.10",
        stratum_element: "土質岩種区分",
        soil_element: "土質岩種区分1",
        length_element: "総掘進長",
        mm_per_unit: 10.0,
    },
    DtdVersion {
        number: "3.00",
        stratum_element: "岩石土区分",
        soil_element: "岩石土名",
        length_element: "総掘進長",
        mm_per_unit: 10.0,
    },
    DtdVersion {
        number: "4.00",
        stratum_element: "工学的地質区分名現場土質名",
        soil_element: "工学的地質区分名現場土質名",
        length_element: "総削孔長",
        mm_per_unit: 1.0,
    },
];

/// The texts of an element's children, by their names without the `{element}_` prefix.
struct Element<'a> {
    file: &'a FileEntry,
    children: BTreeMap<String, String>,
}

pub(super) struct BoringsReader;

impl LayerReader for BoringsReader {
    fn read_file(&self, _document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        read_log(collector)
    }

    fn matches_head(&self, head: &str) -> bool {
        head.contains(&format!("<{ROOT_ELEMENT}"))
    }

    fn merges_partitions(&self) -> bool {
        true
    }

    fn merge_files(
        &self,
        recipe: &Recipe,
        files: Vec<FileFeatures<'_>>,
        _town_centroids: &TownCentroids,
    ) -> Vec<Feature> {
        deduplicate_features(files, |log| get_identity(log, has_first_rules(recipe)))
    }

    fn record_noun(&self) -> &'static str {
        "boring"
    }

    fn selection_axis(&self) -> Option<SelectionAxis> {
        Some(SelectionAxis::Box)
    }

    fn list_downloads(
        &self,
        client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        kunijiban::list_boring_logs(client, recipe, selection)
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        vec![kunijiban::plan_probe(recipe)]
    }
}

/// Returns whether `recipe` is of a release that version 1 of this reader built. An audit must
/// reproduce such a release by the rules of that version.
fn has_first_rules(recipe: &Recipe) -> bool {
    recipe.features.as_ref().is_none_or(|layout| layout.reader_version.is_none())
}

/// Returns a key that is equal for one boring in different files. The holes of one survey can share
/// their position and date, and even a name. Without a name, only the measurements distinguish them.
fn get_identity(log: &Feature, has_first_rules: bool) -> (Vec<u8>, [Option<Text>; 3], Vec<String>) {
    let labels = ["name", "survey", "finished"].map(|field| log.get_text(field).map(Text::from));
    let measured_fields: &[_] = if has_first_rules {
        &[]
    } else if log.get_text("name").is_some() {
        &["length_m"]
    } else {
        &["length_m", "elevation_m", "water_level_m", "strata", "tests"]
    };
    let measurements = measured_fields.iter().map(|field| format!("{:?}", log.get(field)));
    (log.geometry.clone(), labels, measurements.collect())
}

/// Returns the version that the root element, which `xml` has just entered, declares.
fn find_dtd_version(file: &FileEntry, xml: &XmlReader<'_>) -> Result<&'static DtdVersion> {
    let [declared_version] = xml.get_attributes(["DTD_version"])?;
    let Some(version) = DTD_VERSIONS.iter().find(|version| {
        xml.name() == ROOT_ELEMENT
            && declared_version.as_deref().map(str::trim) == Some(version.number)
    }) else {
        bail!(build_layout_error(
            file,
            format!(
                "expected a boring log of DTD 2.10, 3.00 or 4.00, got {} {}",
                xml.name(),
                declared_version.unwrap_or_default()
            )
        ))
    };
    Ok(version)
}

/// Reads one log. It is skipped if it has no position or is flagged as confidential.
fn read_log(collector: &mut FeatureCollector<'_>) -> Result<()> {
    let file = collector.file;
    let mut xml = XmlReader::open(file)?;
    let version = find_dtd_version(file, &xml)?;
    let mut header = Element { file, children: BTreeMap::new() };
    let has_first_rules = has_first_rules(collector.context.recipe);
    let mut strata_by_version = BTreeMap::<_, Vec<_>>::new();
    let mut penetration_tests = Vec::new();
    let mut water_readings = Vec::new();
    while xml.depth() > 0 {
        if !xml.enter_child()? {
            continue;
        }
        match xml.name() {
            "基礎情報" | "標題情報" | "コア情報" => {}
            "公開フラグ" | "調査基本情報" | "経度緯度情報" | "調査期間" | "ボーリング基本情報" => {
                header.children.extend(Element::read(file, &mut xml)?.children)
            }
            "標準貫入試験" => penetration_tests
                .push(parse_penetration_test(&Element::read(file, &mut xml)?, version)?),
            "孔内水位" => water_readings.push(Element::read(file, &mut xml)?),
            name => match DTD_VERSIONS.iter().find(|other| other.stratum_element == name) {
                Some(other) => {
                    let stratum = Element::read(file, &mut xml)?;
                    strata_by_version.entry(other.number).or_default().push(stratum);
                }
                None => xml.skip_element()?,
            },
        }
    }
    xml.finish()?;

    // The code of the publication flag (公開フラグ) is 0 for a confidential log.
    if header.get_text("コード") == "0" {
        collector.skip_row(SkipReason::new("borings", "flagged as not to be published"), file);
        return Ok(());
    }
    let Some((lon, lat)) = header.parse_degrees("経度")?.zip(header.parse_degrees("緯度")?)
    else {
        collector.skip_row(SkipReason::new("borings", "no position"), file);
        return Ok(());
    };
    let datum = match header.get_text("測地系").parse() {
        Ok(0) => Datum::Tokyo,
        Ok(1 | 2) => Datum::Jgd,
        _ => bail!(
            file.error(format!("測地系 is {:?}, expected 0, 1 or 2", header.get_text("測地系")))
                .with_check(Check::Code)
        ),
    };
    let position = datum.to_jgd([lon, lat]);
    let Some(mesh) = FirstMesh::containing(position) else {
        bail!(
            file.error(format!("{lon}, {lat} is not a position in Japan")).with_check(Check::Area)
        )
    };
    // A log that was converted to a later version can keep the earlier version's strata.
    let strata_version = [version]
        .into_iter()
        .chain(DTD_VERSIONS.iter().filter(|_| !has_first_rules))
        .find(|candidate| strata_by_version.contains_key(candidate.number))
        .unwrap_or(version);
    let strata = strata_by_version.remove(strata_version.number).unwrap_or_default();
    let elevation_m = header.parse_number("孔口標高")?.filter(|&metres| is_measurement(metres));
    let length_m = header.parse_number(version.length_element)?;
    let water_level_m = if has_first_rules {
        select_water_level_v1(&water_readings)?
    } else {
        select_water_level(&water_readings, elevation_m, length_m, &mut collector.diagnostics)
    };
    // A stratum states only its bottom depth, which is the top of the next.
    let mut next_top = Some(0.0);
    let strata = strata.iter().map(|stratum| {
    let bottom = stratum.parse_number("下端深度")?;
    let top = std::mem::replace(&mut next_top, bottom);
        Ok(json!({ "top_m": top, "bottom_m": bottom, "soil": stratum.get_text(strata_version.soil_element) }))
    });
    let to_json_array = |items: Vec<serde_json::Value>| Value::from(serde_json::Value::from(items));
    let properties = build_properties([
        ("name", to_text_value(header.get_text("ボーリング名"))),
        ("survey", to_text_value(header.get_text("調査名"))),
        ("finished", to_text_value(header.get_text("終了年月日"))),
        ("elevation_m", elevation_m.into()),
        ("length_m", length_m.into()),
        ("water_level_m", water_level_m.into()),
        ("strata", to_json_array(strata.collect::<Result<_>>()?)),
        ("tests", to_json_array(penetration_tests)),
        ("dtd_version", version.number.into()),
    ]);
    let mut log = Feature {
        geometry: WkbBuilder::encode_point(position),
        properties,
        location: InputLocation::Feature(1),
        ..Feature::default()
    };
    collector.classify_feature(&mut log);
    collector.check_bounds(collector.context.get_allowed_bounds(None), &log);
    collector.add_feature(&mesh.to_string(), None, None, log);
    Ok(())
}

/// Returns one standard penetration test. Its N-value is the number of blows, scaled to
/// [`STANDARD_PENETRATION_MM`] and rounded to one decimal.
fn parse_penetration_test(
    element: &Element<'_>,
    version: &DtdVersion,
) -> Result<serde_json::Value> {
    let blows = element.parse_number("合計打撃回数")?;
    let penetration_mm =
        element.parse_number("合計貫入量")?.map(|units| units * version.mm_per_unit);
    let n_value = blows.zip(penetration_mm.filter(|&penetration_mm| penetration_mm > 0.0)).map(
        |(blows, penetration_mm)| {
            (blows * STANDARD_PENETRATION_MM / penetration_mm * 10.0).round() / 10.0
        },
    );
    let depth = element.parse_number("開始深度")?;
    Ok(
        json!({ "depth_m": depth, "blows": blows, "penetration_mm": penetration_mm, "n_value": n_value }),
    )
}

/// Returns the depth of the water in metres at the last of `readings` that has one. A negative depth
/// is above the ground.
fn select_water_level(
    readings: &[Element<'_>],
    elevation_m: Option<f64>,
    length_m: Option<f64>,
    diagnostics: &mut Diagnostics,
) -> Option<f64> {
    let max_depth_m = length_m.map_or(f64::INFINITY, |length_m| length_m + MAX_EXCESS_DEPTH_M);
    readings.iter().rev().find_map(|reading| {
        let text = reading.get_text("孔内水位");
        if is_dry(reading) || BLANK_TEXTS.contains(&text) {
            return None;
        }
        let mut add_note =
            |message| diagnostics.add(message, format_args!("{text:?} in {}", reading.file));
        let Some(metres) = numbers::parse_number(text) else {
            add_note("water levels left unknown: not a plain number");
            return None;
        };
        if WATER_LEVEL_PLACEHOLDERS.contains(&metres.abs()) {
            return None;
        }
        if metres <= max_depth_m {
            return Some(metres);
        }
        let depth_m = elevation_m
            .map(|elevation_m| ((elevation_m - metres) * 1000.0).round() / 1000.0)
            .filter(|depth_m| (0.0..=max_depth_m).contains(depth_m));
        add_note(match depth_m {
            Some(_) => "water levels that are elevations, converted to depths",
            None => "water levels left unknown: below the bottom of the hole",
        });
        depth_m
    })
}

/// Returns whether `reading` found no water. The second digit of its code (水位種別コード) is then 1.
fn is_dry(reading: &Element<'_>) -> bool {
    let remark = reading.get_text("水位種別備考");
    matches!(reading.get_text("水位種別コード").as_bytes(), [_, b'1'])
        || DRY_REMARKS.iter().any(|word| remark.contains(word))
}

/// Like [`select_water_level`], but by the rules of version 1.
fn select_water_level_v1(readings: &[Element<'_>]) -> Result<Option<f64>> {
    let mut water_level = None;
    for reading in readings {
        let is_dry = DRY_REMARKS.contains(&reading.get_text("水位種別備考"));
        let metres = reading.parse_number("孔内水位")?;
        water_level = metres.filter(|&metres| is_measurement(metres) && !is_dry).or(water_level);
    }
    Ok(water_level)
}

/// Returns whether `metres` is not one of the placeholders that logs use for a missing value.
fn is_measurement(metres: f64) -> bool {
    ![-99.99, -99.9, -999.99, -9999.99, -9999.0, 9999.99, 9999.0].contains(&metres)
}

impl<'a> Element<'a> {
    /// Reads the children of the element that `xml` has just entered.
    fn read(file: &'a FileEntry, xml: &mut XmlReader<'_>) -> Result<Self> {
        let prefix = format!("{}_", xml.name());
        let mut children = BTreeMap::new();
        while xml.enter_child()? {
            children.insert(
                xml.name().strip_prefix(&prefix).unwrap_or(xml.name()).to_owned(),
                xml.read_text()?,
            );
        }
        Ok(Self { file, children })
    }

    fn get_text(&self, name: &str) -> &str {
        self.children.get(name).map_or("", String::as_str)
    }

    fn parse_number(&self, name: &str) -> Result<Option<f64>> {
        match self.get_text(name) {
            text if BLANK_TEXTS.contains(&text) => Ok(None),
            text => Ok(Some(numbers::parse_number(text).ok_or_else(|| {
                self.file
                    .error(format!("{name} has {text:?}, which is not a number"))
                    .with_check(Check::Column)
            })?)),
        }
    }

    /// Combines the degrees, minutes and seconds of `axis`. Zero degrees mean a missing position.
    fn parse_degrees(&self, axis: &str) -> Result<Option<f64>> {
        let [degrees, minutes, seconds] =
            ["度", "分", "秒"].map(|unit| self.parse_number(&format!("{axis}_{unit}")));
        let components = degrees?.filter(|&degrees| degrees != 0.0).zip(minutes?).zip(seconds?);
        Ok(components
            .map(|((degrees, minutes), seconds)| degrees + minutes / 60.0 + seconds / 3600.0))
    }
}
