//! Writes the Ministry of Justice's cadastral map sheets (地図XML) and their ZIP packages, in zone IX of
//! the Japan Plane Rectangular coordinate system.

use std::fmt::Write;

use anyhow::{Result, anyhow};
use jprect::JPRZone;

use crate::Ring;
use crate::pack::{self, File};

/// The coordinate system name (座標系) of a sheet in public coordinates.
pub const PUBLIC: &str = "公共座標9系";
/// The coordinate system name (座標系) of a sheet that is not georeferenced.
pub const ARBITRARY: &str = "任意座標系";

/// Returns the XML of a map sheet of the municipality code `city`. `coordinate_system` is [`PUBLIC`] or
/// [`ARBITRARY`]. Each of `parcels` is a lot number and an outline.
pub fn build_sheet(
    city: &str,
    coordinate_system: &str,
    parcels: &[(String, Ring)],
) -> Result<String> {
    let [mut points, mut curves, mut surfaces, mut lots] = [const { String::new() }; 4];
    let projection = JPRZone::Zone9.projection();
    for (index, (lot, ring)) in parcels.iter().enumerate() {
        let mut curve_references = String::new();
        for (vertex, &[lon, lat]) in ring.iter().enumerate() {
            let (east, north, _) =
                projection.project_forward(lon, lat, 0.0).map_err(|error| anyhow!("{error:?}"))?;
            writeln!(
                points,
                r#"<zmn:GM_Point id="P{index}-{vertex}"><zmn:GM_Point.position><zmn:DirectPosition><zmn:X>{north:.3}</zmn:X><zmn:Y>{east:.3}</zmn:Y></zmn:DirectPosition></zmn:GM_Point.position></zmn:GM_Point>"#
            )?;
            let ends = [vertex, (vertex + 1) % ring.len()].map(|end| {
                format!(r#"<zmn:GM_PointArray.column><zmn:GM_Position.indirect><zmn:GM_PointRef.point idref="P{index}-{end}"/></zmn:GM_Position.indirect></zmn:GM_PointArray.column>"#)
            });
            writeln!(
                curves,
                r#"<zmn:GM_Curve id="C{index}-{vertex}"><zmn:GM_Curve.segment><zmn:GM_LineString><zmn:GM_LineString.controlPoint>{}</zmn:GM_LineString.controlPoint></zmn:GM_LineString></zmn:GM_Curve.segment></zmn:GM_Curve>"#,
                ends.concat()
            )?;
            write!(
                curve_references,
                r#"<zmn:GM_CompositeCurve.generator idref="C{index}-{vertex}"/>"#
            )?;
        }
        writeln!(
            surfaces,
            r#"<zmn:GM_Surface id="F{index}"><zmn:GM_Surface.patch><zmn:GM_Polygon><zmn:GM_Polygon.boundary><zmn:GM_SurfaceBoundary><zmn:GM_SurfaceBoundary.exterior><zmn:GM_Ring>{curve_references}</zmn:GM_Ring></zmn:GM_SurfaceBoundary.exterior></zmn:GM_SurfaceBoundary></zmn:GM_Polygon.boundary></zmn:GM_Polygon></zmn:GM_Surface.patch></zmn:GM_Surface>"#
        )?;
        writeln!(
            lots,
            r#"<筆 id="H{index}"><大字コード>001</大字コード><丁目コード>000</丁目コード><小字コード>0000</小字コード><予備コード>00</予備コード><大字名>本町</大字名><地番>{lot}</地番><形状 idref="F{index}"/><座標値種別>測量成果</座標値種別></筆>"#
        )?;
    }
    Ok(format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<地図 xmlns="http://www.moj.go.jp/MINJI/tizuxml" xmlns:zmn="http://www.moj.go.jp/MINJI/tizuzumen">
<version>ver1.0</version><地図名>架空の地図</地図名><市区町村コード>{city}</市区町村コード><市区町村名>架空市</市区町村名><座標系>{coordinate_system}</座標系>
<空間属性>
{points}{curves}{surfaces}</空間属性>
<主題属性>
{lots}</主題属性>
</地図>
"#
    ))
}

/// Returns a municipality's package: a ZIP of ZIPs, each with one sheet.
pub fn build_package(city: &str, year: u16, sheets: Vec<String>) -> Result<File> {
    let zip_sheet = |(sheet, number): (String, u32)| {
        let stem = format!("{city}-0300-{number}");
        Ok((format!("{stem}.zip"), pack::build_zip([(format!("{stem}.xml"), sheet.into_bytes())])?))
    };
    Ok((
        format!("{city}-0300-{year}.zip"),
        pack::build_zip(sheets.into_iter().zip(1..).map(zip_sheet).collect::<Result<Vec<_>>>()?)?,
    ))
}
