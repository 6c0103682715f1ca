//! Decodes OpenStreetMap XML, as the API, JOSM and Overpass write it.

use std::str::FromStr;

use tochi_formats::xml::XmlReader;
use tochi_formats::{FileEntry, Result};
use tochi_geo::{Bounds, Point};

use super::elements::{ElementGeometry, Elements, is_ring_role};

/// Decodes all of `file`.
pub fn read(file: &FileEntry) -> Result<Elements> {
    let mut xml = XmlReader::open(file)?;
    if xml.name() != "osm" {
        return Err(xml.error(format!(
            "the file is not OpenStreetMap XML: its root element is {}",
            xml.name()
        )));
    }
    let mut elements = Elements::default();
    let [timestamp] = xml.get_attributes(["timestamp"])?;
    elements.extracted_at = parse_optional_attribute(&xml, "timestamp", timestamp)?;
    while xml.enter_child()? {
        match xml.name() {
            "node" | "way" | "relation" => read_element(&mut xml, &mut elements)?,
            "bounds" => {
                let [west, south, east, north] =
                    xml.get_attributes(["minlon", "minlat", "maxlon", "maxlat"])?;
                let bounds = Bounds::from_points([
                    parse_point(&xml, west, south)?,
                    parse_point(&xml, east, north)?,
                ]);
                // An editor lists the box of each download. Their union was never fetched, so keep the first.
                elements.bounds.get_or_insert(bounds);
                xml.skip_element()?;
            }
            "meta" => {
                let [base] = xml.get_attributes(["osm_base"])?;
                elements.extracted_at =
                    parse_optional_attribute(&xml, "osm_base", base)?.or(elements.extracted_at);
                xml.skip_element()?;
            }
            // Overpass reports a timeout this way, after its partial result.
            "remark" => {
                let remark = xml.read_text()?;
                return Err(xml.error(format!("Overpass did not finish this reply: {remark}")));
            }
            _ => xml.skip_element()?,
        }
    }
    xml.finish()?;
    Ok(elements)
}

/// Adds the node, way or relation that `xml` has just entered to `elements`, unless it is deleted.
fn read_element(xml: &mut XmlReader<'_>, elements: &mut Elements) -> Result<()> {
    let [id, lon, lat, timestamp, visible, action] =
        xml.get_attributes(["id", "lon", "lat", "timestamp", "visible", "action"])?;
    if visible.as_deref() == Some("false") || action.as_deref() == Some("delete") {
        return xml.skip_element();
    }
    let id = parse_required_attribute(xml, "id", id)?;
    let is_node = xml.name() == "node";
    let is_way = xml.name() == "way";
    elements.last_edited_at =
        elements.last_edited_at.max(parse_optional_attribute(xml, "timestamp", timestamp)?);
    if is_node {
        elements.nodes.push((id, parse_point(xml, lon, lat)?));
    }

    let mut tags = Vec::new();
    let mut members = Vec::new();
    while xml.enter_child()? {
        match xml.name() {
            "tag" => {
                let [key, value] = xml.get_attributes(["k", "v"])?;
                tags.extend(key.zip(value));
            }
            "nd" => {
                let [node, lon, lat] = xml.get_attributes(["ref", "lon", "lat"])?;
                let node = parse_required_attribute(xml, "ref", node)?;
                members.push(node);
                // With `out geom`, Overpass gives the position here and omits the node.
                if lon.is_some() {
                    elements.nodes.push((node, parse_point(xml, lon, lat)?));
                }
            }
            "member" => {
                let [member_type, way, role] = xml.get_attributes(["type", "ref", "role"])?;
                if member_type.as_deref() == Some("way") && is_ring_role(&role.unwrap_or_default())
                {
                    members.push(parse_required_attribute(xml, "ref", way)?);
                }
            }
            _ => {}
        }
        xml.skip_element()?;
    }

    let geometry = if is_way {
        elements.ways.push((id, members));
        ElementGeometry::Way
    } else if is_node {
        ElementGeometry::Node
    } else {
        ElementGeometry::Relation(members)
    };
    elements.add_if_relevant(id, tags.into_iter().collect(), || geometry);
    Ok(())
}

fn parse_point(xml: &XmlReader<'_>, lon: Option<String>, lat: Option<String>) -> Result<Point> {
    let lon = parse_required_attribute(xml, "lon", lon)?;
    let lat = parse_required_attribute(xml, "lat", lat)?;
    Point::from_degrees(lon, lat)
        .ok_or_else(|| xml.error(format!("lat {lat} and lon {lon} are not degrees")))
}

/// Parses `text`, the value of the attribute `name`. An empty value counts as absent.
fn parse_optional_attribute<T: FromStr>(
    xml: &XmlReader<'_>,
    name: &str,
    text: Option<String>,
) -> Result<Option<T>> {
    let parse = |text: String| {
        text.parse().map_err(|_| xml.error(format!("{name}={text:?} cannot be read")))
    };
    text.filter(|text| !text.is_empty()).map(parse).transpose()
}

fn parse_required_attribute<T: FromStr>(
    xml: &XmlReader<'_>,
    name: &str,
    text: Option<String>,
) -> Result<T> {
    parse_optional_attribute(xml, name, text)?
        .ok_or_else(|| xml.error(format!("this {} has no {name}", xml.name())))
}
