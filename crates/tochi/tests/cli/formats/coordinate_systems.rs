//! Coordinate systems other than Japan's own, compared with GDAL.

use serde_json::{Value, json};

use crate::support::harness::{Sandbox, run_tool};

/// About a centimetre.
const TOLERANCE_DEGREES: f64 = 1e-7;

/// Asserts that the point in `file` is at the `expected` longitude and latitude.
fn assert_position(sandbox: &Sandbox, file: &str, args: &[&str], expected: [f64; 2]) {
    let line = sandbox.run_ok(&[&["convert", file, "-o", "-"], args].concat());
    let actual = &serde_json::from_str::<Value>(&line).unwrap()["geometry"]["coordinates"];
    assert!(
        (0..2).all(|axis| (actual[axis].as_f64().unwrap() - expected[axis]).abs() < TOLERANCE_DEGREES),
        "{file} {args:?}: {actual}, expected {expected:?}"
    );
}

fn write_point(sandbox: &Sandbox, file: &str, position: [f64; 2]) {
    let geometry = json!({ "type": "Point", "coordinates": position });
    sandbox.write(
        file,
        json!({ "type": "Feature", "properties": { "n": 1 }, "geometry": geometry }).to_string(),
    );
}

/// Writes `position` to `file` in the system `crs`.
fn write_with_gdal(sandbox: &Sandbox, file: &str, crs: &str, position: [f64; 2]) {
    write_point(sandbox, "in.geojson", position);
    run_tool("ogr2ogr", &[file, "in.geojson", "-t_srs", crs], sandbox);
}

#[test]
#[ignore = "needs GDAL"]
fn common_systems_give_the_positions_that_gdal_projected() {
    let sandbox = Sandbox::new();
    for (code, position) in [
        (3857, [139.745, 35.659]),
        // UTM on JGD2011.
        (6691, [139.745, 35.659]),
        // Lambert conformal conic in US survey feet.
        (2263, [-73.98, 40.75]),
        // Esri's notation does not show that this one is spherical.
        (9311, [-100.5, 41.25]),
        (5070, [-100.5, 41.25]),
        // The northing is the first axis of these two.
        (3035, [11.5, 48.1]),
        (4547, [114.1, 22.5]),
        (3031, [39.58, -69.0]),
        // These datums are shifted by some 100 m.
        (27700, [-0.12, 51.5]),
        (2056, [8.54, 47.37]),
        (2100, [23.72, 37.98]),
    ] {
        let file = format!("{code}.shp");
        write_with_gdal(&sandbox, &file, &format!("EPSG:{code}"), position);
        assert_position(&sandbox, &file, &[], position);
        assert_position(&sandbox, &file, &["--crs", &code.to_string()], position);
    }
}

#[test]
#[ignore = "needs GDAL"]
fn a_system_without_a_code_is_read_in_every_notation() {
    let sandbox = Sandbox::new();
    let position = [139.745, 35.659];
    for (projection, file) in [
        ("+proj=aea +lat_0=30 +lon_0=135 +lat_1=33 +lat_2=44 +units=us-ft", "albers"),
        ("+proj=omerc +lat_0=36 +lonc=138 +alpha=50 +gamma=50 +k=0.9999", "oblique"),
    ] {
        let crs = format!("{projection} +x_0=250000 +y_0=-80000 +datum=WGS84");
        let [shp, prj] = ["shp", "prj"].map(|extension| format!("{file}.{extension}"));
        write_with_gdal(&sandbox, &shp, &crs, position);
        assert_position(&sandbox, &shp, &[], position);
        for notation in ["wkt1", "wkt2", "projjson", "proj4"] {
            sandbox.write(&prj, run_tool("gdalsrsinfo", &["-o", notation, &crs], &sandbox));
            assert_position(&sandbox, &shp, &[], position);
        }
    }
}

#[test]
#[ignore = "needs GDAL"]
fn a_datum_that_is_not_in_the_registry_needs_a_declared_shift() {
    let sandbox = Sandbox::new();
    let crs = "+proj=utm +zone=33 +ellps=intl +towgs84=-90,100,-120";
    let position = [15.5, 45.5];
    write_with_gdal(&sandbox, "a.shp", crs, position);
    // Esri's notation has no place for the shift.
    sandbox.assert_failure(
        &["convert", "a.shp", "-o", "-"],
        &["a.shp", "not supported", "shift to WGS 84"],
    );
    for notation in ["wkt1", "wkt2", "projjson", "proj4"] {
        sandbox.write("a.prj", run_tool("gdalsrsinfo", &["-o", notation, crs], &sandbox));
        assert_position(&sandbox, "a.shp", &[], position);
    }
}

#[test]
#[ignore = "needs GDAL"]
fn an_unsupported_projection_or_meridian_is_rejected_by_name() {
    let sandbox = Sandbox::new();
    for (crs, file, name) in [
        ("ESRI:54009", "mollweide.shp", "World_Mollweide"),
        ("EPSG:27572", "paris.shp", "NTF_Paris"),
    ] {
        write_with_gdal(&sandbox, file, crs, [2.3, 48.8]);
        sandbox.assert_failure(&["convert", file, "-o", "-"], &[file, name, "not supported"]);
    }
}

#[test]
fn utm_on_the_tokyo_datum_is_shifted_by_the_official_grid() {
    let sandbox = Sandbox::new();
    // On the central meridian of zone 54, this northing is 38° N on the Bessel ellipsoid.
    write_point(&sandbox, "in.geojson", [500_000.0, 4_205_394.877]);
    let expected = tochi_geo::Datum::Tokyo.to_jgd([141.0, 38.0]);
    assert_position(&sandbox, "in.geojson", &["--crs", "EPSG:3095"], expected);
}
