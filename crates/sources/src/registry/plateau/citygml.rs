//! Streams the buildings of a CityGML 2.0 or 3.0 file, and skips the elements that the registry does not
//! use.

use compact_str::CompactString;
use tochi_formats::xml::XmlReader;
use tochi_formats::{FileEntry, Result};
use tochi_geo::Shape;
use tochi_model::Method;

use super::attributes::{Attributes, read_if_absent};
use super::code_lists::CodeLists;
use super::geometry::{
    Face, find_base_elevation, keep_lowest_faces, read_base_elevation, read_faces, union_faces,
};

/// The namespace of CityGML's core module, without its version. Those of the other modules start with it.
pub const CITYGML_NAMESPACE_PREFIX: &str = "http://www.opengis.net/citygml/";
const GML_NAMESPACE_PREFIX: &str = "http://www.opengis.net/gml";

/// The supported EPSG codes: latitude, longitude and optionally height, in JGD2011, JGD2000 or WGS 84.
const COORDINATE_SYSTEMS: [&str; 5] = ["6697", "6668", "4612", "4326", "4979"];

/// The standard that defines an element, in any version.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Schema {
    Gml,
    CityGml,
    /// i-UR, the extension for Japanese city planning.
    Iur,
    Other,
}

impl Schema {
    fn from_namespace(namespace: &str) -> Self {
        if namespace.starts_with(CITYGML_NAMESPACE_PREFIX) {
            Self::CityGml
        } else if namespace.starts_with(GML_NAMESPACE_PREFIX) {
            Self::Gml
        } else if namespace.contains("/iur/uro/") || namespace.contains("/iur/urc/") {
            Self::Iur
        } else {
            Self::Other
        }
    }
}

/// Opens `file` and enters its root element. Fails unless that is a city model of CityGML 2.0 or 3.0.
pub fn open_city_model(file: &FileEntry) -> Result<XmlReader<'_>> {
    let xml = XmlReader::open(file)?;
    let cause = match (xml.name(), xml.namespace().strip_prefix(CITYGML_NAMESPACE_PREFIX)) {
        ("CityModel", Some("2.0" | "3.0")) => return Ok(xml),
        ("CityModel", Some(version)) => {
            format!("the file is CityGML {version}; tochi reads CityGML 2.0 and 3.0")
        }
        (root, _) => format!("the file is not CityGML: its root element is {root}"),
    };
    Err(xml.error(cause))
}

/// A building or one of its parts.
#[derive(Default)]
pub struct BuildingPart {
    pub attributes: Attributes,
    pub footprint: Option<(Shape, Method)>,
    pub base_elevation_m: Option<f64>,
}

/// Calls `visit` for each building, with the building itself followed by its parts.
pub fn for_each_building(
    xml: &mut XmlReader<'_>,
    lists: &CodeLists<'_>,
    mut visit: impl FnMut(&mut [BuildingPart]),
) -> Result<()> {
    let mut parts = Vec::new();
    while xml.depth() > 0 {
        if !xml.enter_child()? {
            continue;
        }
        match xml.name() {
            "cityObjectMember" | "featureMember" | "boundedBy" => {}
            "Envelope" => {
                check_coordinate_system(xml)?;
                xml.skip_element()?;
            }
            "Building" if Schema::from_namespace(xml.namespace()) == Schema::CityGml => {
                parts.clear();
                read_part(xml, lists, &mut parts)?;
                visit(&mut parts);
            }
            _ => xml.skip_element()?,
        }
    }
    Ok(())
}

fn check_coordinate_system(xml: &XmlReader<'_>) -> Result<()> {
    let [Some(name)] = xml.get_attributes(["srsName"])? else { return Ok(()) };
    if name.rsplit(['/', ':']).next().is_some_and(|code| COORDINATE_SYSTEMS.contains(&code)) {
        return Ok(());
    }
    Err(xml.error(format!("the coordinate system {name} is not supported; PLATEAU's is EPSG:6697")))
}

/// Appends the building or part that `xml` has just entered to `parts`, followed by its nested parts.
///
/// The footprint is the stated one of LOD0, else the first of the roof edge and the base of the LOD1
/// solid, else the union of the ground surfaces.
fn read_part(
    xml: &mut XmlReader<'_>,
    lists: &CodeLists<'_>,
    parts: &mut Vec<BuildingPart>,
) -> Result<()> {
    // Each level of nested parts takes two levels of XML elements.
    const MAX_DEPTH: usize = 64;
    let part_depth = xml.depth();
    if part_depth > MAX_DEPTH {
        return Err(xml.error("building parts are nested more than 30 deep"));
    }
    let index = parts.len();
    parts.push(BuildingPart::default());
    parts[index].attributes.gml_id = xml.find_attribute("id")?.map(|id| CompactString::new(&id));
    let mut ground_faces = Vec::new();
    while xml.depth() >= part_depth {
        if !xml.enter_child()? {
            continue;
        }
        let part = &mut parts[index];
        let depth = xml.depth();
        match (Schema::from_namespace(xml.namespace()), xml.name()) {
            (Schema::Gml, "name") => read_if_absent(xml, &mut part.attributes.name)?,
            (Schema::CityGml, "consistsOfBuildingPart" | "buildingPart") => {
                while xml.find_descendant(depth, "BuildingPart")? {
                    read_part(xml, lists, parts)?;
                }
            }
            (Schema::CityGml, _) => read_property(xml, lists, part, &mut ground_faces)?,
            (Schema::Iur, _) => part.attributes.read_extension(xml, lists)?,
            (_, "stringAttribute" | "intAttribute") => {
                part.attributes.read_generic_attribute(xml)?;
            }
            _ => xml.skip_element()?,
        }
    }
    let part = &mut parts[index];
    part.footprint = part.footprint.take().or_else(|| union_faces(ground_faces, Method::SolidBase));
    Ok(())
}

/// Reads the CityGML element that `xml` has just entered into `part`. If the element only wraps others,
/// `xml` stays inside it, so that the caller visits those next.
fn read_property(
    xml: &mut XmlReader<'_>,
    lists: &CodeLists<'_>,
    part: &mut BuildingPart,
    ground_faces: &mut Vec<Face>,
) -> Result<()> {
    let BuildingPart { attributes, footprint, base_elevation_m } = part;
    let depth = xml.depth();
    match xml.name() {
        "usage" => read_if_absent(xml, &mut attributes.usage)?,
        "measuredHeight" => read_if_absent(xml, &mut attributes.height)?,
        "height" => {
            while xml.find_descendant(depth, "value")? {
                read_if_absent(xml, &mut attributes.height)?;
            }
        }
        "storeysAboveGround" => read_if_absent(xml, &mut attributes.floors_above)?,
        "storeysBelowGround" => read_if_absent(xml, &mut attributes.floors_below)?,
        "yearOfConstruction" | "dateOfConstruction" => read_if_absent(xml, &mut attributes.built)?,
        "address" => read_address(xml, &mut attributes.address)?,
        "stringAttribute" | "intAttribute" | "StringAttribute" | "IntAttribute" => {
            attributes.read_generic_attribute(xml)?;
        }
        "genericAttributeSet" | "GenericAttributeSet" => attributes.read_generic_set(xml, lists)?,
        "lod0FootPrint" | "lod0MultiSurface" => {
            *footprint = union_faces(read_faces(xml)?, Method::Stated).or(footprint.take());
        }
        "lod0RoofEdge" if footprint.is_none() => {
            *footprint = union_faces(read_faces(xml)?, Method::RoofEdge);
        }
        "lod1Solid" | "lod1MultiSurface" if footprint.is_none() => {
            let faces = read_faces(xml)?;
            *base_elevation_m = base_elevation_m.or(find_base_elevation(&faces));
            *footprint = union_faces(keep_lowest_faces(faces), Method::SolidBase);
        }
        "lod1Solid" | "lod1MultiSurface" if base_elevation_m.is_none() => {
            *base_elevation_m = read_base_elevation(xml)?;
        }
        "boundedBy" if footprint.is_none() => {
            while xml.find_descendant(depth, "GroundSurface")? {
                ground_faces.extend(read_faces(xml)?);
            }
        }
        "GroundSurface" | "RoofSurface" => read_boundary_surface(xml, footprint, ground_faces)?,
        "boundary" | "genericAttribute" => {}
        name if name.starts_with("adeOf") => {}
        _ => xml.skip_element()?,
    }
    Ok(())
}

/// Reads a ground or roof surface of CityGML 3.0, where its LOD0 is the footprint or the roof edge.
fn read_boundary_surface(
    xml: &mut XmlReader<'_>,
    footprint: &mut Option<(Shape, Method)>,
    ground_faces: &mut Vec<Face>,
) -> Result<()> {
    let is_ground = xml.name() == "GroundSurface";
    while xml.enter_child()? {
        let is_lod0 = xml.name() == "lod0MultiSurface";
        if is_lod0 && (is_ground || footprint.is_none()) {
            let method = if is_ground { Method::Stated } else { Method::RoofEdge };
            *footprint = union_faces(read_faces(xml)?, method).or(footprint.take());
        } else if is_ground && footprint.is_none() {
            ground_faces.extend(read_faces(xml)?);
        } else {
            xml.skip_element()?;
        }
    }
    Ok(())
}

/// Concatenates the locality names from the widest to the narrowest. Most cities have only one.
fn read_address(xml: &mut XmlReader<'_>, target: &mut Option<CompactString>) -> Result<()> {
    let depth = xml.depth();
    let mut address = CompactString::default();
    // In xAL 3, which CityGML 3.0 uses, the name of every level is a `NameElement`.
    let mut is_in_locality = false;
    while xml.depth() >= depth {
        if !xml.enter_child()? {
            continue;
        }
        match xml.name() {
            "NameElement" if !is_in_locality => {}
            "NameElement" | "LocalityName" | "DependentLocalityName" => {
                address.push_str(xml.read_borrowed_text()?);
            }
            name => is_in_locality = matches!(name, "Locality" | "SubLocality"),
        }
    }
    if target.is_none() && !address.is_empty() && !address.eq_ignore_ascii_case("null") {
        *target = Some(address);
    }
    Ok(())
}
