//! Reads a Shapefile as features, converting its shapes to WKB.

use anyhow::Result;
use shapefile::{Point, PointM, PointZ, PolygonRing, Shape};
use tochi_model::{Check, Diagnostic};

use super::Shapefile;
use super::records::RecordReader;
use super::rings::group_rings;
use crate::feature::wkb::{GeometryKind, WkbBuilder};
use crate::table::dbf::DbfReader;
use crate::{Feature, FeatureSink, FeatureSource, InputLocation, Text};

/// This text is stored as the key of a diagnostic, so it must not change.
const CUT_CELLS: &str =
    "values that fill their column and end in part of a character, read without it";
/// The initial capacity of a geometry's buffer, which is enough for a rectangle.
const INITIAL_WKB_BYTES: usize = 128;

impl Shapefile {
    /// Converts the Shapefile to a source of features in `layer`.
    pub fn into_features(self, layer: &str) -> FeatureSource<'static> {
        self.into_features_with_columns(layer, |_| true)
    }

    /// Works like [`Shapefile::into_features`], but decodes only the columns whose index `is_selected`.
    pub fn into_features_with_columns(
        self,
        layer: &str,
        is_selected: impl Fn(usize) -> bool + Send + Sync + 'static,
    ) -> FeatureSource<'static> {
        let size_bytes = self.shp.size() + self.dbf.size();
        FeatureSource::new(layer, self.shp.to_string(), size_bytes, move |sink| {
            self.read_into(sink, &is_selected)
        })
    }

    fn read_into(&self, sink: &mut FeatureSink, is_selected: &dyn Fn(usize) -> bool) -> Result<()> {
        // Without a `.prj`, `-jgd` in the file or archive name conventionally means the datum JGD2000.
        let crs_from_name =
            self.shp.location().to_lowercase().contains("-jgd").then_some("JGD2000");
        sink.declare_crs(self.read_prj_text()?.as_deref().or(crs_from_name))?;
        // This validates the header and the file length.
        self.read_bounds()?;
        let table = DbfReader::open_for_values(&self.dbf, self.cpg.as_ref())?;
        let encoding = table.encoding();
        sink.set_expected_count(table.row_count() as u64);
        let columns: Vec<_> = table
            .columns()
            .iter()
            .enumerate()
            .filter(|&(index, _)| is_selected(index))
            .map(|(_, column)| (Text::from(&column.name), column.clone()))
            .collect();
        let row_count = table.row_count();
        let mut records = RecordReader::open(&self.shp, self.shx.as_ref(), row_count)?;
        let mut cut_cells = Diagnostic::default();
        let count_error = || {
            self.shp
                .error(format!(
                    "the shape count differs from the {row_count} rows of the .dbf file"
                ))
                .with_check(Check::Count)
        };

        table.for_each(|row| -> Result<()> {
            let location = InputLocation::Feature(row.number as u64);
            let shape = records.read_shape(row.number)?.ok_or_else(count_error)?;
            let geometry =
                to_wkb(shape).map_err(|cause| self.shp.error(cause).with_location(location))?;
            let mut properties = Vec::with_capacity(columns.len());
            for (name, column) in &columns {
                properties.push((name.clone(), row.get_value(column, encoding, &mut cut_cells)?));
            }
            sink.push(Feature { geometry, properties, location, ..Feature::default() })
        })?;
        if cut_cells.count > 0 {
            sink.diagnostics.lock().extend(CUT_CELLS, cut_cells);
        }
        if records.seek_record(row_count + 1)?.is_some() {
            Err(count_error().into())
        } else {
            Ok(())
        }
    }
}

/// A Shapefile point type with two or three dimensions.
trait Position: Copy {
    const HAS_Z: bool = false;
    fn xyz(&self) -> [f64; 3];
}

impl Position for Point {
    fn xyz(&self) -> [f64; 3] {
        [self.x, self.y, 0.0]
    }
}

impl Position for PointM {
    fn xyz(&self) -> [f64; 3] {
        [self.x, self.y, 0.0]
    }
}

impl Position for PointZ {
    const HAS_Z: bool = true;

    fn xyz(&self) -> [f64; 3] {
        [self.x, self.y, self.z]
    }
}

fn to_wkb(shape: Shape) -> Result<Vec<u8>, String> {
    Ok(match shape {
        Shape::NullShape => Vec::new(),
        Shape::Point(point) => encode_points(&[point]),
        Shape::PointM(point) => encode_points(&[point]),
        Shape::PointZ(point) => encode_points(&[point]),
        Shape::Multipoint(shape) => encode_points(shape.points()),
        Shape::MultipointM(shape) => encode_points(shape.points()),
        Shape::MultipointZ(shape) => encode_points(shape.points()),
        Shape::Polyline(shape) => encode_lines(shape.parts()),
        Shape::PolylineM(shape) => encode_lines(shape.parts()),
        Shape::PolylineZ(shape) => encode_lines(shape.parts()),
        Shape::Polygon(shape) => encode_polygons(shape.rings()),
        Shape::PolygonM(shape) => encode_polygons(shape.rings()),
        Shape::PolygonZ(shape) => encode_polygons(shape.rings()),
        Shape::Multipatch(_) => return Err("the shape type Multipatch is not supported".into()),
    })
}

fn create_builder<P: Position>() -> WkbBuilder {
    WkbBuilder { bytes: Vec::with_capacity(INITIAL_WKB_BYTES), has_z: P::HAS_Z }
}

fn encode_points<P: Position>(points: &[P]) -> Vec<u8> {
    create_builder::<P>()
        .encode_members(GeometryKind::Point, points, |wkb, point| wkb.write_position(point.xyz()))
}

fn encode_lines<P: Position>(lines: &[Vec<P>]) -> Vec<u8> {
    create_builder::<P>().encode_members(GeometryKind::LineString, lines, |wkb, line| {
        wkb.write_positions(line.iter().map(P::xyz))
    })
}

fn encode_polygons<P: Position>(rings: &[PolygonRing<P>]) -> Vec<u8> {
    let write_ring = |wkb: &mut WkbBuilder, ring: &PolygonRing<P>| {
        wkb.write_positions(ring.points().iter().map(P::xyz));
    };
    if rings.len() == 1 {
        return create_builder::<P>().encode_members(GeometryKind::Polygon, rings, |wkb, ring| {
            wkb.write_count(1);
            write_ring(wkb, ring);
        });
    }
    let polygons = group_rings(rings.iter().map(PolygonRing::points), |point| {
        let [x, y, _] = point.xyz();
        [x, y]
    });
    create_builder::<P>().encode_members(GeometryKind::Polygon, &polygons, |wkb, indexes| {
        wkb.write_count(indexes.len());
        for &index in indexes {
            write_ring(wkb, &rings[index]);
        }
    })
}
