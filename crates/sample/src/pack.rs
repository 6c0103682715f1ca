//! Writes ZIP archives and Shapefiles in memory.

use std::io::{Cursor, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::DeflateEncoder;
use rawzip::path::EntryPath;
use rawzip::{CompressionMethod, ZipArchiveWriter};
use shapefile::{Point, Polygon, PolygonRing, ShapeWriter};
use tochi_geo::Datum;

use crate::Ring;

/// A file's name and its bytes.
pub type File = (String, Vec<u8>);

/// Returns a ZIP of `members`. Names are encoded in cp932, as Japanese Windows does.
pub fn build_zip(members: impl IntoIterator<Item = File>) -> Result<Vec<u8>> {
    build_zip_at_offset(0, members)
}

/// Returns the tail of a ZIP whose members start at `offset`, to simulate a large archive.
pub fn build_zip_at_offset(
    offset: u64,
    members: impl IntoIterator<Item = File>,
) -> Result<Vec<u8>> {
    let mut archive = ZipArchiveWriter::builder().with_offset(offset).build(Vec::new());
    for (name, bytes) in members {
        let name = EntryPath::verbatim(encode_cp932(&name));
        let (mut member, config) =
            archive.new_file(name).compression_method(CompressionMethod::DEFLATE).start()?;
        let mut writer = config.wrap(DeflateEncoder::new(&mut member, Compression::new(3)));
        writer.write_all(&bytes)?;
        let (deflater, descriptor) = writer.finish()?;
        deflater.finish()?;
        member.finish(descriptor)?;
    }
    Ok(archive.finish()?)
}

/// Encodes `text` in cp932.
pub fn encode_cp932(text: &str) -> Vec<u8> {
    encoding_rs::SHIFT_JIS.encode(text).0.into_owned()
}

/// Returns the files of a Shapefile of simple polygons. `columns` gives each text column's name and
/// width. Without a `datum` there is no `.prj`.
pub fn build_shapefile(
    stem: &str,
    datum: Option<Datum>,
    columns: &[(&str, u8)],
    rows: impl IntoIterator<Item = (Ring, Vec<String>)>,
) -> Result<Vec<File>> {
    let mut shp = Cursor::new(Vec::new());
    let mut shx = Cursor::new(Vec::new());
    let mut dbf_rows = Vec::new();
    let mut row_count = 0u32;
    let mut shapes = ShapeWriter::with_shx(&mut shp, &mut shx);
    for (ring, cells) in rows {
        shapes.write_shape(&Polygon::new(PolygonRing::Outer(
            ring.iter().map(|&[x, y]| Point::new(x, y)).collect(),
        )))?;
        // A dBASE row starts with its deletion flag, which is a space for a live row.
        dbf_rows.push(b' ');
        for (cell, &(_, width)) in cells.iter().zip(columns) {
            dbf_rows.extend(pad(cell, b' ', width.into()));
        }
        row_count += 1;
    }
    drop(shapes);

    // The dBASE header has 32 bytes, 32 more for each column, and a terminator. It starts with the
    // format version (3) and the modification date (2021-01-01).
    let row_length = 1 + columns.iter().map(|&(_, width)| u16::from(width)).sum::<u16>();
    let header_length = 33 + 32 * columns.len() as u16;
    let mut dbf = [
        &[3, 121, 1, 1][..],
        &row_count.to_le_bytes(),
        &header_length.to_le_bytes(),
        &row_length.to_le_bytes(),
        &[0; 20],
    ]
    .concat();
    for &(name, width) in columns {
        // A column descriptor: the name, the type `C` for text, and the width.
        dbf.extend(pad(name, 0, 10).chain(*b"\0C\0\0\0\0").chain([width]).chain([0; 15]));
    }
    dbf.extend([&b"\r"[..], &dbf_rows, b"\x1a"].concat());

    let prj = datum.map(|datum| {
        let (name, ellipsoid) = match datum {
            Datum::Tokyo => ("Tokyo", r#""Bessel_1841",6377397.155,299.1528128"#),
            Datum::Jgd => ("JGD_2011", r#""GRS_1980",6378137.0,298.257222101"#),
        };
        let meridian_and_unit = r#"PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]"#;
        (
            "prj",
            format!(r#"GEOGCS["GCS_{name}",DATUM["D_{name}",SPHEROID[{ellipsoid}]],{meridian_and_unit}]"#)
                .into_bytes(),
        )
    });
    let parts =
        [("shp", shp.into_inner()), ("shx", shx.into_inner()), ("dbf", dbf)].into_iter().chain(prj);
    Ok(parts.map(|(extension, bytes)| (format!("{stem}.{extension}"), bytes)).collect())
}

/// Returns `text` in cp932, padded with `filler` or truncated to `width` bytes.
fn pad(text: &str, filler: u8, width: usize) -> impl Iterator<Item = u8> {
    encode_cp932(text).into_iter().chain(std::iter::repeat(filler)).take(width)
}
