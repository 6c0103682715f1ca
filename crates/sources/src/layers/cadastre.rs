//! Reads the Ministry of Justice's cadastral maps (地図XML). A package is a ZIP of ZIPs, each of which
//! contains one map sheet.

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use memchr::memmem;
use rayon::prelude::*;
use regex::Regex;
use rustc_hash::FxHashMap;
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::xml::XmlReader;
use tochi_formats::{Feature, FileEntry, InputLocation, Text, Value};
use tochi_geo::{Crs, Municipality, Region};
use tochi_model::{Check, Diagnostic, Diagnostics, SkipReason};
use tochi_tiles::features::RecordEncoder;

use super::fetch::{self, Selection};
use super::fields::build_layout_error;
use super::reader::LayerReader;
use super::{FeatureCollector, build_properties, to_text_value};
use crate::http::{Client, DownloadSpec, Probe};
use crate::parse::Document;
use crate::recipe::Recipe;

const SHEET_NAMESPACE: &str = "http://www.moj.go.jp/MINJI/tizuxml";
/// The plausible years in the name of a package.
const PACKAGE_YEARS: Range<u16> = 2022..2100;
/// The number of ZIP members that an error message names.
const MAX_LISTED_MEMBERS: usize = 20;
/// The coordinate system of a sheet that is not georeferenced.
const ARBITRARY_CRS: &str = "任意座標系";
/// The prefixes of lot numbers that only fill the blank parts of a sheet.
const FILLER_LOTS: [&str; 2] = ["地区外", "別図"];
/// The name of each field, with the child element of a parcel that holds it.
const FIELDS: [(&str, &str); 7] = [
    ("oaza", "大字名"),
    ("chome", "丁目名"),
    ("koaza", "小字名"),
    ("other_name", "予備名"),
    ("lot", "地番"),
    ("accuracy", "精度区分"),
    ("method", "座標値種別"),
];

/// Matches a municipality code, a registry office, and a sheet's number or a package's year.
static FILE_NAME_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?i)^[0-9]{5}-(?<office>[0-9]{4})(?:-(?<number>[0-9]+))?\.(?:zip|xml)$").ok()
});

pub(super) struct CadastreReader;

impl LayerReader for CadastreReader {
    fn read_file(&self, _document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        read_package_or_sheet(collector)
    }

    /// A package can contain thousands of ZIPs, which are too many to list.
    fn is_package(&self, file: &FileEntry) -> bool {
        file.has_extension("zip")
            && FILE_NAME_PATTERN.as_ref().is_some_and(|pattern| pattern.is_match(file.name()))
    }

    fn matches_head(&self, head: &str) -> bool {
        head.contains(SHEET_NAMESPACE)
    }

    /// A sheet's number can look like a year, so the number counts only if the ZIP is not one sheet.
    fn find_file_year(&self, _recipe: &Recipe, file: &FileEntry) -> Option<u16> {
        let number = get_file_name_group(file, "number")?;
        let year = number.parse().ok().filter(|year| PACKAGE_YEARS.contains(year))?;
        let is_package =
            file.has_extension("zip") && !is_single_sheet(&file.clone().list_members().ok()?);
        is_package.then_some(year)
    }

    fn record_noun(&self) -> &'static str {
        "parcel"
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        vec![fetch::cadastre::plan_probe(recipe)]
    }

    fn list_downloads(
        &self,
        client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        fetch::cadastre::list_packages(client, recipe, selection)
    }
}

/// Returns the capture `group` of [`FILE_NAME_PATTERN`] in the name of `file`.
fn get_file_name_group<'a>(file: &'a FileEntry, group: &str) -> Option<&'a str> {
    Some(FILE_NAME_PATTERN.as_ref()?.captures(file.name())?.name(group)?.as_str())
}

fn is_single_sheet(members: &[FileEntry]) -> bool {
    matches!(members, [only] if only.has_extension("xml"))
}

/// The contents of one XML file.
#[derive(Default)]
struct MapSheet {
    municipality: Option<Municipality>,
    parcels: Vec<Feature>,
    /// The number of parcels, including the skipped ones.
    row_count: usize,
    diagnostics: Diagnostics,
}

/// Reads a package or a single sheet. Only a package marks its municipality as covered by the layer.
fn read_package_or_sheet(collector: &mut FeatureCollector<'_>) -> Result<()> {
    let file = collector.file;
    let mut members =
        if file.has_extension("zip") { file.clone().list_members()? } else { vec![file.clone()] };
    let names =
        members.iter().take(MAX_LISTED_MEMBERS).map(FileEntry::name).collect::<Vec<_>>().join(", ");
    let is_sheet = !file.has_extension("zip") || is_single_sheet(&members);
    members.retain(|member| is_sheet || member.has_extension("xml") || member.has_extension("zip"));
    ensure!(
        !members.is_empty(),
        file.error(format!("the ZIP has no cadastral sheet, only {names}"))
    );

    // Starting with the largest members balances the load across threads.
    let mut by_size: Vec<_> = members.into_iter().enumerate().collect();
    by_size.sort_by_key(|(_, member)| std::cmp::Reverse(member.size()));
    let results = by_size.into_iter().par_bridge().map(|(index, member)| {
        let sheets = member
            .clone()
            .expand_zips()?
            .into_iter()
            .filter(|entry| is_sheet || entry.has_extension("xml"));
        let sheets = sheets.map(|entry| read_sheet(&entry)).collect::<Result<Vec<_>>>()?;
        ensure!(!sheets.is_empty(), member.error("the ZIP has no cadastral sheet"));
        Ok((index, sheets))
    });
    let mut sheets = results.collect::<Result<Vec<_>>>()?;
    sheets.sort_by_key(|&(index, _)| index);

    let sheet_number = get_file_name_group(file, "number").filter(|_| is_sheet);
    let key_suffix = match (get_file_name_group(file, "office"), sheet_number) {
        (Some(office), Some(number)) => format!("{office}/{number}"),
        (Some(office), None) => office.into(),
        (None, _) => bail!(file.error(
            "the file name must be as published, such as 14103-0200-7.xml, \
                         since nothing else identifies the sheet"
        )),
    };
    for sheet in sheets.into_iter().flat_map(|(_, sheets)| sheets) {
        let MapSheet { municipality, parcels, row_count, diagnostics } = sheet;
        collector.row_count += row_count - parcels.len();
        collector.diagnostics.merge(diagnostics);
        let key = format!("{}/{key_suffix}", municipality.map_or_default(|code| code.to_string()));
        let allowed_bounds = collector.context.get_allowed_bounds(municipality);
        let covered_region = if is_sheet { None } else { municipality.map(Region::Code) };
        for mut parcel in parcels {
            collector.classify_feature(&mut parcel);
            collector.check_bounds(allowed_bounds, &parcel);
            collector.add_feature(&key, covered_region, municipality, parcel);
        }
    }
    ensure!(collector.row_count > 0, file.error("the file has no parcel").with_check(Check::Empty));
    Ok(())
}

fn read_sheet(file: &FileEntry) -> Result<MapSheet> {
    let mut xml = XmlReader::open(file)?;
    let mut header = FxHashMap::<String, String>::default();
    let mut sheet = MapSheet::default();
    ensure!(
        xml.name() == "地図",
        build_layout_error(file, format!("the root element is {}, expected 地図", xml.name()))
    );
    let mut geometry = None;
    while xml.enter_child()? {
        let get_header = |name: &str| header.get(name).map_or("", String::as_str);
        match xml.name() {
            "空間属性" if get_header("座標系") == ARBITRARY_CRS => {
                return count_parcels(file);
            }
            "空間属性" => {
                let zone = get_header("座標系")
                    .strip_prefix("公共座標")
                    .and_then(|rest| super::numbers::parse_number(rest.strip_suffix('系')?));
                let Some(crs) = zone.and_then(|zone| Crs::from_plane_zone(zone as usize)) else {
                    bail!(
                        xml.error(format!(
                            "座標系 is {:?}, expected a plane rectangular zone",
                            get_header("座標系")
                        ))
                        .with_check(Check::Code)
                    )
                };
                let code = get_header("市区町村コード")
                    .parse()
                    .map_err(|error| xml.error(error).with_check(Check::Code))?;
                sheet.municipality = Some(code);
                geometry = Some(SheetGeometry::read(&mut xml, crs)?);
            }
            "主題属性" => {
                let Some(geometry) = &geometry else {
                    bail!(build_layout_error(file, "the parcels are not preceded by 空間属性"))
                };
                let sheet_fields =
                    [("municipality", get_header("市区町村名")), ("sheet", get_header("地図名"))];
                read_parcels(&mut xml, file, geometry, sheet_fields, &mut sheet)?;
            }
            "図郭" => xml.skip_element()?,
            name => drop(header.insert(name.to_owned(), xml.read_text()?)),
        }
    }
    xml.finish()?;
    Ok(sheet)
}

/// Counts the parcels of a sheet that is not georeferenced. Most sheets are of this type and none of
/// their data is kept, so the bytes are searched instead of parsed.
fn count_parcels(file: &FileEntry) -> Result<MapSheet> {
    const END_TAGS: [&str; 2] = ["</筆>", "</地図>"];
    let finders = END_TAGS.map(memmem::Finder::new);
    let mut counts = [0; 2];
    let mut boundary_bytes = Vec::new();
    let mut reader = BufReader::with_capacity(128 << 10, file.open_as_utf8()?);
    loop {
        let chunk = reader.fill_buf().map_err(|error| file.error(error))?;
        if chunk.is_empty() {
            break;
        }
        // A tag can be split between the previous chunk's tail and this chunk's head.
        let tail_length = boundary_bytes.len();
        let max_tag_length = END_TAGS[1].len();
        boundary_bytes.extend(&chunk[..chunk.len().min(max_tag_length)]);
        for (finder, count) in finders.iter().zip(&mut counts) {
            let split_tags = finder.find_iter(&boundary_bytes).filter(|&offset| {
                offset < tail_length && offset + finder.needle().len() > tail_length
            });
            *count += split_tags.count() + finder.find_iter(chunk).count();
        }
        // Keep the last `max_tag_length` bytes for the next chunk, without appending the head twice.
        let head_length = chunk.len().min(max_tag_length);
        let tail_start = chunk.len().saturating_sub(max_tag_length).max(head_length);
        boundary_bytes.extend(&chunk[tail_start..]);
        boundary_bytes.drain(..boundary_bytes.len().saturating_sub(max_tag_length));
        let length = chunk.len();
        reader.consume(length);
    }
    let [parcel_count, root_count] = counts;
    ensure!(root_count == 1, file.error("the file is truncated"));
    let mut sheet = MapSheet { row_count: parcel_count, ..MapSheet::default() };
    sheet.diagnostics.add("sheets in arbitrary coordinates, which no map can show", file.name());
    let parcels = Diagnostic { count: parcel_count as u64, examples: vec![file.name().into()] };
    sheet
        .diagnostics
        .extend_skipped(SkipReason::new("parcels", "in arbitrary coordinates"), parcels);
    Ok(sheet)
}

/// Reads the parcels of the element that `xml` has entered. `sheet_fields` are appended to each.
fn read_parcels(
    xml: &mut XmlReader<'_>,
    file: &FileEntry,
    geometry: &SheetGeometry,
    sheet_fields: [(&'static str, &str); 2],
    sheet: &mut MapSheet,
) -> Result<()> {
    let mut encoder = RecordEncoder::default();
    while xml.enter_child()? {
        if xml.name() != "筆" {
            xml.skip_element()?;
            continue;
        }
        let mut values = FIELDS.map(|(name, _)| (name, Value::Null));
        let mut surface_id = Text::default();
        let mut unsettled_lots = Vec::new();
        while xml.enter_child()? {
            match (xml.name(), FIELDS.iter().position(|&(_, element)| element == xml.name())) {
                (_, Some(index)) => values[index].1 = to_text_value(&xml.read_text()?),
                ("形状", _) => {
                    surface_id = xml.get_id_attribute("idref")?;
                    xml.skip_element()?;
                }
                ("筆界未定構成筆", _) => {
                    let depth = xml.depth();
                    while xml.find_descendant(depth, "地番")? {
                        unsettled_lots.push(xml.read_text()?);
                    }
                }
                _ => xml.skip_element()?,
            }
        }
        sheet.row_count += 1;
        let mut parcel = Feature {
            properties: build_properties(values),
            location: InputLocation::Feature(sheet.row_count as u64),
            ..Feature::default()
        };
        let lot = parcel.get_text("lot").unwrap_or_default();
        // Skip reasons are stored, and are keys of `left_out` in reports, so their wording is fixed.
        let shape = if FILLER_LOTS.iter().any(|filler| lot.starts_with(filler)) {
            Err(SkipReason::new("parcels", "fillers (地区外, 別図)"))
        } else {
            geometry
                .build_polygon(&surface_id)
                .filter(|wkb| encoder.load_geometry(wkb).is_ok())
                .ok_or(SkipReason::new("parcels", "an outline that encloses no ground"))
        };
        match shape {
            Ok(wkb) => parcel.geometry = wkb,
            Err(reason) => {
                sheet.diagnostics.add_skipped(reason, format_args!("{lot} in {}", file.name()));
                continue;
            }
        }
        let unsettled_lots =
            (!unsettled_lots.is_empty()).then(|| serde_json::Value::from(unsettled_lots));
        parcel.properties.extend(build_properties([("unsettled_lots", unsettled_lots.into())]));
        parcel.properties.extend(build_properties(
            sheet_fields.map(|(name, value)| (name, to_text_value(value))),
        ));
        sheet.parcels.push(parcel);
    }
    Ok(())
}

/// A sheet's points, curves and surfaces by ID. Positions are `[east, north]` in metres.
struct SheetGeometry {
    to_degrees: Box<dyn Fn([f64; 2]) -> Option<[f64; 2]>>,
    points: FxHashMap<Text, [f64; 2]>,
    curves: FxHashMap<Text, Vec<Position>>,
    /// The curve IDs of each ring, the exterior ring first.
    surfaces: FxHashMap<Text, Vec<Vec<Text>>>,
}

/// A vertex of a curve: coordinates, or the ID of a point.
enum Position {
    Direct([f64; 2]),
    Point(Text),
}

impl SheetGeometry {
    fn read(xml: &mut XmlReader<'_>, crs: Crs) -> Result<Self> {
        let mut geometry = Self {
            to_degrees: Box::new(crs.build_degree_converter()),
            points: FxHashMap::default(),
            curves: FxHashMap::default(),
            surfaces: FxHashMap::default(),
        };
        while xml.enter_child()? {
            let id = xml.get_id_attribute("id")?;
            let depth = xml.depth();
            let is_point = xml.name() == "GM_Point";
            let is_curve = xml.name() == "GM_Curve";
            let mut positions = Vec::new();
            let mut rings = Vec::<Vec<_>>::new();
            let mut north = f64::NAN;
            let mut is_reversed = false;
            while xml.depth() >= depth {
                if !xml.enter_child()? {
                    continue;
                }
                match xml.name() {
                    // In Japan's plane rectangular zones, X is the northing, and precedes Y.
                    "X" => north = read_coordinate(xml)?,
                    "Y" => positions.push(Position::Direct([
                        read_coordinate(xml)?,
                        std::mem::replace(&mut north, f64::NAN),
                    ])),
                    "GM_PointRef.point" => {
                        positions.push(Position::Point(xml.get_id_attribute("idref")?))
                    }
                    "GM_OrientablePrimitive.orientation" => is_reversed = xml.read_text()? == "-",
                    "GM_Ring" => rings.push(Vec::new()),
                    "GM_CompositeCurve.generator" => {
                        let curve = xml.get_id_attribute("idref")?;
                        if let Some(ring) = rings.last_mut() {
                            ring.push(curve);
                        }
                    }
                    _ => {}
                }
            }
            if is_reversed {
                positions.reverse();
            }
            match positions[..] {
                [Position::Direct(position)] if is_point => {
                    geometry.points.extend([(id, position)])
                }
                _ if is_curve => geometry.curves.extend([(id, positions)]),
                _ => geometry.surfaces.extend([(id, rings)]),
            }
        }
        Ok(geometry)
    }

    /// Returns `surface` as WKB, or `None` if a reference is dangling or the exterior ring has fewer than
    /// three vertices.
    fn build_polygon(&self, surface: &Text) -> Option<Vec<u8>> {
        let build_ring = |curves: &Vec<Text>| {
            let mut vertices = Vec::new();
            for curve in curves {
                for position in self.curves.get(curve)? {
                    vertices.push(match position {
                        Position::Direct(position) => *position,
                        Position::Point(point) => *self.points.get(point)?,
                    });
                }
            }
            vertices.dedup();
            if vertices.len() > 1 && vertices.first() == vertices.last() {
                vertices.pop();
            }
            vertices.into_iter().map(&self.to_degrees).collect::<Option<Vec<_>>>()
        };
        let mut rings =
            self.surfaces.get(surface)?.iter().map(build_ring).collect::<Option<Vec<_>>>()?;
        let has_outline = rings.first()?.len() >= 3;
        rings.retain(|ring| ring.len() >= 3);
        has_outline.then(|| WkbBuilder::encode_polygons(&[rings], |vertex| vertex))
    }
}

fn read_coordinate(xml: &mut XmlReader<'_>) -> Result<f64> {
    let text = xml.read_text()?;
    Ok(fast_float2::parse(&text)
        .map_err(|_| xml.error(format!("the coordinate {text:?} is not a number")))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sheet_in_arbitrary_coordinates_is_counted_in_any_encoding() {
        let text = "\u{feff}<地図><座標系>任意座標系</座標系><空間属性/><主題属性><筆></筆><筆></筆></主題属性></地図>";
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(read_sheet(&FileEntry::from_path(file.path()).unwrap()).unwrap().row_count, 2);
    }
}
