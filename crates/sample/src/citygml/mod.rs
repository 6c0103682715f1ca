//! Writes buildings as PLATEAU (Japan's 3D city model dataset) does: indented CityGML 2.0 with the i-UR
//! 3.1 extension, including a solid, so that parsing costs as much as for a real file.

mod attributes;

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Context, Result};
use tochi_geo::{MeshCode, Point};

pub use self::attributes::{
    Attributes, Flood, FloodKind, RIVER_NAMES, SCENARIO_NAMES, list_code_lists,
};
use crate::{Ring, escape_xml, pack};

/// The elevation of the ground, with as many digits as real files have.
const GROUND_ELEVATION_M: f64 = 14.250_000_000_003;
/// The height of the solid of a building without a measured height.
const DEFAULT_HEIGHT_M: f64 = 3.0;

// The values with which PLATEAU marks an attribute as unknown.
const UNKNOWN_USAGE: u16 = 461;
const UNKNOWN_STRUCTURE: u16 = 611;
const UNKNOWN_YEAR: u16 = 1;
const UNKNOWN_FLOOR_COUNT: u16 = 9999;
const UNKNOWN_MEASUREMENT: f64 = -9999.0;

/// A building. An attribute that is `None` is written as PLATEAU's code for unknown.
#[derive(Debug, Clone, Default)]
pub struct Building {
    /// Starts with the municipality's code: `11999-bldg-1`.
    pub id: String,
    pub footprint: Ring,
    pub name: Option<String>,
    /// A code of the list `Building_usage`.
    pub usage: Option<u16>,
    /// A code of the list `BuildingDetailAttribute_buildingStructureType`.
    pub structure: Option<u16>,
    pub height_m: Option<f64>,
    pub floors: Option<u16>,
    /// The year of construction.
    pub built: Option<u16>,
    pub floor_area_m2: Option<f64>,
    pub attributes: Attributes,
}

/// Returns a CityGML document of `members`, which are `core:cityObjectMember` elements.
pub fn build_document(members: impl IntoIterator<Item = impl Display>) -> String {
    let members: Vec<_> = members.into_iter().map(|member| member.to_string()).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!-- Synthetic data. These buildings do not exist. -->
<core:CityModel xmlns:core="http://www.opengis.net/citygml/2.0" xmlns:gml="http://www.opengis.net/gml" xmlns:bldg="http://www.opengis.net/citygml/building/2.0" xmlns:gen="http://www.opengis.net/citygml/generics/2.0" xmlns:uro="https://www.geospatial.jp/iur/uro/3.1">
  <gml:boundedBy>
    <gml:Envelope srsDimension="3" srsName="http://www.opengis.net/def/crs/EPSG/0/6697">
      <gml:lowerCorner>20 122 0</gml:lowerCorner>
      <gml:upperCorner>46 154 999</gml:upperCorner>
    </gml:Envelope>
  </gml:boundedBy>
{}</core:CityModel>
"#,
        members.concat()
    )
}

/// Returns a zipped dataset with one file for each third-order mesh (a grid square of about 1 km),
/// and the code lists that name its rivers.
pub fn build_dataset(buildings: &[Building]) -> Result<Vec<u8>> {
    let mut meshes = BTreeMap::<_, Vec<_>>::new();
    for building in buildings {
        let vertex =
            building.footprint.first().and_then(|&[lon, lat]| Point::from_degrees(lon, lat));
        meshes
            .entry(MeshCode::containing(vertex.context("a building has no footprint")?))
            .or_default()
            .push(building);
    }
    let build_mesh_file = |(mesh, buildings)| {
        (format!("udx/bldg/{mesh}_bldg_6697_op.gml"), build_document(buildings).into_bytes())
    };
    pack::build_zip(meshes.into_iter().map(build_mesh_file).chain(list_code_lists(buildings)))
}

/// Writes nested elements, one to a line.
struct XmlWriter<'a, 'f> {
    out: &'a mut fmt::Formatter<'f>,
    indent: usize,
}

impl XmlWriter<'_, '_> {
    /// Opens each of `tags` inside the previous one, calls `write_children`, and closes them.
    fn write_nested(
        &mut self,
        tags: &[&str],
        write_children: &dyn Fn(&mut Self) -> fmt::Result,
    ) -> fmt::Result {
        let [tag, rest @ ..] = tags else { return write_children(self) };
        writeln!(self.out, "{:1$}<{tag}>", "", self.indent)?;
        self.indent += 2;
        self.write_nested(rest, write_children)?;
        self.indent -= 2;
        writeln!(self.out, "{:1$}</{2}>", "", self.indent, get_element_name(tag))
    }

    fn write_value(&mut self, tag: &str, value: impl Display) -> fmt::Result {
        writeln!(self.out, "{:1$}<{tag}>{value}</{2}>", "", self.indent, get_element_name(tag))
    }

    fn write_optional(&mut self, tag: &str, value: Option<impl Display>) -> fmt::Result {
        value.map_or(Ok(()), |value| self.write_value(tag, value))
    }

    fn write_code(&mut self, tag: &str, list: &str, code: impl Display) -> fmt::Result {
        self.write_value(&format!(r#"{tag} codeSpace="../../codelists/{list}.xml""#), code)
    }

    /// Writes a polygon. Each of `vertices` is a longitude and latitude, and an elevation.
    fn write_face(&mut self, vertices: &[([f64; 2], f64)]) -> fmt::Result {
        let closed = vertices
            .iter()
            .chain(vertices.first())
            .map(|([lon, lat], height)| format!("{lat} {lon} {height}"));
        let list = closed.collect::<Vec<_>>().join(" ");
        self.write_nested(
            &["gml:surfaceMember", "gml:Polygon", "gml:exterior", "gml:LinearRing"],
            &|xml| xml.write_value("gml:posList", &list),
        )
    }
}

/// Returns `tag` without its attributes.
fn get_element_name(tag: &str) -> &str {
    tag.split(' ').next().unwrap_or(tag)
}

impl Display for Building {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let building = format!(r#"bldg:Building gml:id="bldg_{}""#, self.id);
        XmlWriter { out, indent: 2 }.write_nested(&["core:cityObjectMember", &building], &|xml| {
            self.name.iter().try_for_each(|name| xml.write_value("gml:name", escape_xml(name)))?;
            xml.write_code("bldg:usage", "Building_usage", self.usage.unwrap_or(UNKNOWN_USAGE))?;
            xml.write_value(
                "bldg:yearOfConstruction",
                format_args!("{:04}", self.built.unwrap_or(UNKNOWN_YEAR)),
            )?;
            xml.write_value(
                r#"bldg:measuredHeight uom="m""#,
                self.height_m.unwrap_or(UNKNOWN_MEASUREMENT),
            )?;
            xml.write_value("bldg:storeysAboveGround", self.floors.unwrap_or(UNKNOWN_FLOOR_COUNT))?;
            self.write_geometry(xml)?;
            self.write_details(xml)
        })
    }
}

impl Building {
    fn write_geometry(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        let roof_elevation = GROUND_ELEVATION_M + self.height_m.unwrap_or(DEFAULT_HEIGHT_M);
        let outline_at =
            |height| self.footprint.iter().map(|&vertex| (vertex, height)).collect::<Vec<_>>();
        xml.write_nested(&["bldg:lod0FootPrint", "gml:MultiSurface"], &|xml| {
            xml.write_face(&outline_at(0.0))
        })?;
        xml.write_nested(
            &["bldg:lod1Solid", "gml:Solid", "gml:exterior", "gml:CompositeSurface"],
            &|xml| {
                xml.write_face(&outline_at(GROUND_ELEVATION_M))?;
                for (&a, &b) in self.footprint.iter().zip(self.footprint.iter().cycle().skip(1)) {
                    xml.write_face(&[
                        (a, GROUND_ELEVATION_M),
                        (b, GROUND_ELEVATION_M),
                        (b, roof_elevation),
                        (a, roof_elevation),
                    ])?;
                }
                xml.write_face(&outline_at(roof_elevation))
            },
        )
    }

    fn write_details(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        self.attributes.write_hazards(xml)?;
        xml.write_nested(
            &["uro:buildingDetailAttribute", "uro:BuildingDetailAttribute"],
            &|xml| {
                xml.write_value(
                    r#"uro:totalFloorArea uom="m2""#,
                    self.floor_area_m2.unwrap_or(UNKNOWN_MEASUREMENT),
                )?;
                xml.write_code(
                    "uro:buildingStructureType",
                    "BuildingDetailAttribute_buildingStructureType",
                    self.structure.unwrap_or(UNKNOWN_STRUCTURE),
                )?;
                self.attributes.write_details(xml)?;
                xml.write_value("uro:surveyYear", 2021)
            },
        )?;
        self.attributes.write_real_estate_id(xml)?;
        xml.write_nested(&["uro:buildingIDAttribute", "uro:BuildingIDAttribute"], &|xml| {
            xml.write_value("uro:buildingID", &self.id)?;
            xml.write_code(
                "uro:city",
                "Common_localPublicAuthorities",
                self.id.split('-').next().unwrap_or_default(),
            )
        })
    }
}

/// Returns a code list document. Each of `codes` is a code and its label.
pub fn build_code_list(codes: &[(&str, &str)]) -> String {
    let entries = codes.iter().map(|(code, label)| {
        format!("<gml:dictionaryEntry><gml:Definition><gml:description>{label}</gml:description><gml:name>{code}</gml:name></gml:Definition></gml:dictionaryEntry>")
    });
    format!(
        r#"<gml:Dictionary xmlns:gml="http://www.opengis.net/gml"><gml:name>synthetic</gml:name>{}</gml:Dictionary>"#,
        entries.collect::<Vec<_>>().concat()
    )
}
