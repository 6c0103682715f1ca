//! Finds the geometry columns of a Parquet file and their coordinate systems. In order of precedence,
//! the sources are GeoParquet's metadata, Parquet's logical types, Arrow's extension types and names.

use parquet::basic::LogicalType;
use parquet::file::metadata::FileMetaData;
use serde_json::Value as Json;

use super::arrow_schema::ArrowField;
use super::geoarrow;
use super::node::Node;
use super::scalar::ScalarType;
use crate::feature::wkb::{GeometryHeader, GeometryKind};

/// The names that mark a binary or nested column as a geometry in a file without geometry metadata.
const GEOMETRY_NAMES: [&str; 6] =
    ["geometry", "geography", "geom", "wkb_geometry", "wkb", "the_geom"];
/// The default of GeoParquet and of Parquet's logical types.
const DEFAULT_CRS: &str = "OGC:CRS84";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Wkb,
    /// WKB as hexadecimal text, which is how PostGIS exports it.
    HexWkb,
    Wkt,
    /// Nested lists of coordinates.
    Native(GeometryHeader),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum DeclaredCrs {
    /// A code or a definition.
    Known(String),
    /// The metadata says that the system is unknown.
    Unknown,
    /// The column has no geometry metadata.
    Absent,
}

pub(super) struct GeometryColumn {
    /// The index among the top-level columns.
    pub index: usize,
    pub encoding: Encoding,
    pub crs: DeclaredCrs,
    /// Whether an edge is the shortest path on the globe, and not a straight line.
    pub has_geodesic_edges: bool,
}

/// The metadata that describes the geometry columns of one file.
pub(super) struct GeometryMetadata<'a> {
    file: &'a FileMetaData,
    /// GeoParquet's metadata, or null.
    geo: Json,
}

/// Returns the value of `key` in the key-value metadata of `file`.
pub(super) fn get_file_metadata<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    file.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}

impl<'a> GeometryMetadata<'a> {
    pub(super) fn parse(file: &'a FileMetaData) -> Result<Self, String> {
        let text = get_file_metadata(file, "geo").unwrap_or("null");
        // GDAL and GeoPandas write these words, which are not valid JSON, for the bounds of no data.
        let replace_non_finite = || {
            ["-Infinity", "Infinity", "NaN"]
                .iter()
                .fold(text.to_owned(), |text, word| text.replace(word, "null"))
        };
        let geo = serde_json::from_str(text)
            .or_else(|_| serde_json::from_str(&replace_non_finite()))
            .map_err(|error| format!("the geo metadata is not valid JSON ({error})"))?;
        Ok(Self { file, geo })
    }

    /// Returns whether `column` has the bounding boxes of a geometry column, which are a spatial index.
    pub(super) fn is_covering(&self, column: &Node) -> bool {
        let mut descriptions = self.geo["columns"].as_object().into_iter().flatten();
        descriptions.any(|(_, description)| {
            let path = &description["covering"]["bbox"]["xmin"];
            // A path of one name is an ordinary column.
            path[0] == column.name.as_str() && path[1].is_string()
        })
    }

    /// Returns the geometry columns among `columns`, with the primary one first.
    pub(super) fn find_columns<'f>(
        &self,
        columns: &[Node],
        get_arrow_field: &dyn Fn(usize) -> Option<ArrowField<'f>>,
    ) -> Result<Vec<GeometryColumn>, String> {
        let mut found = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            let description = self.describe_column(index, column, get_arrow_field(index));
            found.extend(description.map_err(|cause| format!("column {}: {cause}", column.name))?);
        }
        let primary_name = self.geo["primary_column"].as_str().unwrap_or(GEOMETRY_NAMES[0]);
        found.sort_by_key(|geometry| columns[geometry.index].name != primary_name);
        if found.is_empty() {
            found.extend(find_column_by_name(columns)?);
        }
        Ok(found)
    }

    /// Returns the description of `column` if the metadata declares it as a geometry.
    fn describe_column(
        &self,
        index: usize,
        column: &Node,
        arrow: Option<ArrowField<'_>>,
    ) -> Result<Option<GeometryColumn>, String> {
        let geo = &self.geo["columns"][column.name.as_str()];
        let logical_type =
            self.file.schema().get_fields()[index].get_basic_info().logical_type_ref();
        let logical_crs = match logical_type {
            Some(LogicalType::Geometry(geometry)) => Some(geometry.crs.as_deref()),
            Some(LogicalType::Geography(geography)) => Some(geography.crs.as_deref()),
            _ => None,
        };
        let extension_name = arrow.and_then(ArrowField::get_extension_name).filter(|&name| {
            name == "ogc.wkb" || (name.starts_with("geoarrow.") && name != "geoarrow.box")
        });
        let encoding_name =
            geo["encoding"].as_str().or(logical_crs.map(|_| "WKB")).or(extension_name);
        let Some(encoding_name) = encoding_name else { return Ok(None) };
        let encoding = parse_encoding(encoding_name, column, arrow)?;

        let extension: Json = match arrow.and_then(ArrowField::get_extension_metadata) {
            Some(text) if extension_name.is_some() && !text.is_empty() => {
                serde_json::from_str(text).map_err(|error| {
                    format!("the extension metadata is not valid JSON ({error})")
                })?
            }
            _ => Json::Null,
        };
        let crs = match (geo.get("crs"), logical_crs.flatten().filter(|text| !text.is_empty())) {
            (Some(crs), _) => self.resolve_json_crs(crs)?,
            (None, Some(text)) => self.resolve_crs(text)?,
            (None, None) if geo.is_object() || logical_crs.is_some() => {
                DeclaredCrs::Known(DEFAULT_CRS.into())
            }
            // An extension type has no default.
            (None, None) => self.resolve_json_crs(&extension["crs"])?,
        };
        let has_geodesic_edges = matches!(logical_type, Some(LogicalType::Geography(_)))
            || [geo, &extension]
                .iter()
                .any(|json| json["edges"].as_str().is_some_and(|edges| edges != "planar"));
        Ok(Some(GeometryColumn { index, encoding, crs, has_geodesic_edges }))
    }

    fn resolve_json_crs(&self, crs: &Json) -> Result<DeclaredCrs, String> {
        match crs {
            Json::Null => Ok(DeclaredCrs::Unknown),
            Json::String(text) => self.resolve_crs(text),
            definition => Ok(DeclaredCrs::Known(definition.to_string())),
        }
    }

    /// Resolves the forms `srid:{code}` and `projjson:{key}` of a logical type's coordinate system.
    fn resolve_crs(&self, text: &str) -> Result<DeclaredCrs, String> {
        Ok(DeclaredCrs::Known(match text.split_once(':') {
            Some(("srid", "0")) => return Ok(DeclaredCrs::Unknown),
            Some(("srid", code)) => format!("EPSG:{code}"),
            Some(("projjson", key)) => get_file_metadata(self.file, key)
                .ok_or_else(|| {
                    format!("the coordinate system is in the metadata key {key}, which is missing")
                })?
                .to_owned(),
            // Some writers store a code or WKT as a JSON string.
            _ => serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()),
        }))
    }
}

/// Parses the `name` of a GeoParquet encoding or of an extension type, and checks it against `column`.
fn parse_encoding(
    name: &str,
    column: &Node,
    arrow: Option<ArrowField<'_>>,
) -> Result<Encoding, String> {
    let short_name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let encoding = match short_name.as_str() {
        "wkb" => column.scalar_type().map(|_| Encoding::Wkb),
        "wkt" => column.scalar_type().map(|_| Encoding::Wkt),
        _ => {
            let mut kinds = GeometryKind::ALL
                .into_iter()
                .filter(|&kind| kind != GeometryKind::GeometryCollection);
            let kind = kinds.find(|kind| kind.name().eq_ignore_ascii_case(&short_name)).ok_or_else(|| {
                format!("the geometry encoding is {name}, expected WKB, WKT or a GeoArrow type such as point")
            })?;
            geoarrow::match_layout(column, arrow, kind).map(Encoding::Native)
        }
    };
    encoding.ok_or_else(|| format!("the column's type does not match the geometry encoding {name}"))
}

/// Finds a binary or nested column with one of [`GEOMETRY_NAMES`].
fn find_column_by_name(columns: &[Node]) -> Result<Option<GeometryColumn>, String> {
    for name in GEOMETRY_NAMES {
        let Some(index) = columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
        else {
            continue;
        };
        let column = &columns[index];
        let headers: Vec<_> = GeometryKind::ALL
            .into_iter()
            .filter(|&kind| kind != GeometryKind::GeometryCollection)
            .filter_map(|kind| geoarrow::match_layout(column, None, kind))
            .collect();
        let encoding = match headers[..] {
            _ if column.scalar_type() == Some(ScalarType::Binary) => Encoding::Wkb,
            [] => continue,
            [header] => Encoding::Native(header),
            [first, second, ..] => {
                return Err(format!(
                    "the column {} has the layout of both {} and {}, and no metadata says which; write the file as GeoParquet",
                    column.name,
                    first.kind.name(),
                    second.kind.name()
                ));
            }
        };
        let has_geodesic_edges = name == "geography";
        return Ok(Some(GeometryColumn {
            index,
            encoding,
            crs: DeclaredCrs::Absent,
            has_geodesic_edges,
        }));
    }
    Ok(None)
}
