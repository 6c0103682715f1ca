//! Translates PROJJSON to a code or to WKT 2, which has the same structure. `proj-wkt` also reads
//! PROJJSON, but silently ignores parameters that it does not know, such as a false origin's easting.

use serde_json::Value;

/// The horizontal part of a system in PROJJSON.
pub(super) struct Translation {
    pub name: String,
    /// Its ID as `AUTHORITY:code`, if it has one from EPSG or the OGC.
    pub code: Option<String>,
    /// Its definition, if it is a geographic or projected system.
    pub wkt: Option<String>,
}

pub(super) fn translate(text: &str) -> serde_json::Result<Translation> {
    let root: Value = serde_json::from_str(text)?;
    let mut crs = &root;
    while let Some(inner) = crs.get("source_crs").or_else(|| crs["components"].get(0)) {
        crs = inner;
    }
    let id = crs.get("id").unwrap_or(&crs["ids"][0]);
    let code = id["authority"]
        .as_str()
        .filter(|authority| ["EPSG", "OGC"].contains(authority))
        .map(|authority| format!("{authority}:{}", id["code"].to_string().trim_matches('"')));
    let wkt = match crs["type"].as_str() {
        Some("ProjectedCRS") => Some(format_projected(crs, &root["transformation"])),
        Some("GeographicCRS") => Some(format_geographic(crs, &root["transformation"])),
        _ => None,
    };
    let name = crs["name"].as_str().or(code.as_deref()).unwrap_or("without a name").to_owned();
    Ok(Translation { name, code, wkt })
}

fn format_name(object: &Value) -> String {
    format!("\"{}\"", object["name"].as_str().unwrap_or_default().replace('"', "\"\""))
}

/// Formats the ID of a method or a parameter, which stays the same when EPSG renames it.
fn format_id(object: &Value) -> String {
    object.get("id").map_or_default(|id| format!(",ID[{},{}]", id["authority"], id["code"]))
}

/// Formats the size of `unit` in metres or radians. Only metre, degree and unity are plain strings.
fn format_unit(unit: &Value) -> String {
    match unit.as_str() {
        Some("degree") => format!(",UNIT[\"degree\",{}]", 1f64.to_radians()),
        Some(_) => ",UNIT[\"\",1]".to_owned(),
        None if unit.is_null() => String::new(),
        None => format!(",UNIT[\"\",{}]", unit["conversion_factor"]),
    }
}

/// Formats a number, or an object with a `value` and a `unit`.
fn format_measure(measure: &Value) -> String {
    format!("{}{}", measure.get("value").unwrap_or(measure), format_unit(&measure["unit"]))
}

fn iter_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Formats the directions of the axes, and the unit of the first.
fn format_axes(crs: &Value) -> String {
    let axes = &crs["coordinate_system"]["axis"];
    let directions = iter_array(axes)
        .map(|axis| [",AXIS[\"\",", axis["direction"].as_str().unwrap_or_default(), "]"].concat());
    directions.chain([format_unit(&axes[0]["unit"])]).collect()
}

/// Formats the `transformation` of a bound system, if it is a Helmert transformation as `TOWGS84` has.
fn format_shift(transformation: &Value) -> String {
    let method = transformation["method"]["name"].as_str().unwrap_or_default();
    if !["Geocentric translations", "Position Vector"].iter().any(|name| method.starts_with(name)) {
        return String::new();
    }
    let parameters = iter_array(&transformation["parameters"]);
    let values: Vec<_> = parameters.map(|parameter| parameter["value"].to_string()).collect();
    format!(",TOWGS84[{}]", values.join(","))
}

fn format_geographic(crs: &Value, transformation: &Value) -> String {
    let datum = crs.get("datum").unwrap_or(&crs["datum_ensemble"]);
    let ellipsoid = &datum["ellipsoid"];
    let major_axis = ellipsoid.get("radius").unwrap_or(&ellipsoid["semi_major_axis"]);
    let get_number = |measure: &Value| measure.get("value").unwrap_or(measure).as_f64();
    // WKT gives a sphere the inverse flattening 0.
    let inverse_flattening =
        match (get_number(major_axis), get_number(&ellipsoid["semi_minor_axis"])) {
            (Some(major), Some(minor)) if major > minor => major / (major - minor),
            _ => ellipsoid["inverse_flattening"].as_f64().unwrap_or(0.0),
        };
    let meridian = datum["prime_meridian"].get("longitude").map_or("0".to_owned(), format_measure);
    format!(
        "GEOGCRS[{},DATUM[{},ELLIPSOID[\"\",{},{inverse_flattening}{}]{}],PRIMEM[\"\",{meridian}]{}]",
        format_name(crs),
        format_name(datum),
        major_axis.get("value").unwrap_or(major_axis),
        format_unit(&major_axis["unit"]),
        format_shift(transformation),
        format_axes(crs),
    )
}

fn format_projected(crs: &Value, transformation: &Value) -> String {
    let conversion = &crs["conversion"];
    let parameters = iter_array(&conversion["parameters"]).map(|parameter| {
        let [name, value, id] =
            [format_name, format_measure, format_id].map(|format| format(parameter));
        format!(",PARAMETER[{name},{value}{id}]")
    });
    format!(
        "PROJCRS[{},{},CONVERSION[\"\",METHOD[{}{}]{}]{}]",
        format_name(crs),
        format_geographic(&crs["base_crs"], transformation),
        format_name(&conversion["method"]),
        format_id(&conversion["method"]),
        parameters.collect::<Vec<_>>().concat(),
        format_axes(crs),
    )
}
