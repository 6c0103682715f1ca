//! Generates large inputs for the tiler, as newline-delimited GeoJSON.

use std::f64::consts::TAU;
use std::io::Write;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::noise::noise;
use crate::terrain::to_degrees;
use crate::town::FLOOR_PLANS;

/// Converts metres from the synthetic town's station to degrees, rounded to seven decimals.
fn to_positions(metres: impl IntoIterator<Item = [f64; 2]>) -> Vec<[f64; 2]> {
    metres
        .into_iter()
        .map(|position| to_degrees(position).map(|degrees| (degrees * 1e7).round() / 1e7))
        .collect()
}

fn to_closed_ring(metres: impl IntoIterator<Item = [f64; 2]>) -> Vec<[f64; 2]> {
    let mut ring = to_positions(metres);
    ring.extend(ring.first().copied());
    ring
}

/// Writes one feature, whose geometry has the GeoJSON type `kind`, as one line.
pub fn write_feature(
    mut out: impl Write,
    properties: &Value,
    kind: &str,
    coordinates: &Value,
) -> Result<()> {
    Ok(writeln!(
        out,
        r#"{{"type":"Feature","properties":{properties},"geometry":{{"type":"{kind}","coordinates":{coordinates}}}}}"#
    )?)
}

/// Writes `count` houses on lots 25 m apart, of which about half are built on.
pub fn write_buildings(seed: u64, count: usize, mut out: impl Write) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    let lots_per_row = (count as f64 * 2.0).sqrt() as usize + 1;
    let mut number = 0;
    for (x, y) in
        (0..).map(|lot| ((lot % lots_per_row) as f64 * 25.0, (lot / lots_per_row) as f64 * 25.0))
    {
        if number == count {
            break;
        }
        // Leave lots vacant, in clusters.
        if noise(seed, x / 1200.0, y / 1200.0) + random.f64() < 0.5 {
            continue;
        }
        number += 1;
        // Neighbouring houses have a similar rotation.
        let (sin, cos) = (1.5 * noise(seed + 1, x / 600.0, y / 600.0)).sin_cos();
        // The size of the house and the offset of its center within the lot, in metres.
        let [width, depth, east, north] =
            [9.0, 9.0, 4.0, 4.0].map(|range| 6.0 + range * random.f64());
        // Repeated indexes make the simple floor plans more frequent.
        let vertices = FLOOR_PLANS[[0, 0, 0, 1, 1, 2, 3, 4][random.usize(..8)]].iter().map(
            |[along_width, along_depth]| {
                let (u, v) = ((along_width - 0.5) * width, (along_depth - 0.5) * depth);
                [x + east + u * cos - v * sin, y + north + u * sin + v * cos]
            },
        );
        let floors = [1, 2, 2, 2, 2, 3, 4, 9][random.usize(..8)];
        let properties = json!({
            // Scatter the IDs, so that they do not compress better than real ones.
            "id": format!("11999-bldg-{}", number * 7919 % 10_000_019),
            "height": f64::from(floors * 30 + random.u32(..30)) / 10.0,
            "floors": floors,
            "use": random.u32(401..409).to_string(),
            "built": random.u32(1950..2025),
            "source": (["plateau", "osm"][random.usize(..2)]),
        });
        write_feature(&mut out, &properties, "Polygon", &json!([to_closed_ring(vertices)]))?;
    }
    Ok(())
}

/// Writes `count` irregular polygons with holes, about a kilometre across, some of which overlap.
pub fn write_zones(seed: u64, count: u32, mut out: impl Write) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    let zones_per_row = f64::from(count).sqrt().ceil() as u32;
    for number in 0..count {
        let [x, y] = [number % zones_per_row, number / zones_per_row]
            .map(|index| f64::from(index) * 1800.0 + 400.0 * random.f64());
        let radius = 250.0 + 900.0 * random.f64().powi(2);
        let build_ring = |[x, y]: [f64; 2], radius: f64, vertex_count: u32| {
            to_closed_ring((0..vertex_count).map(|vertex| {
                let (sin, cos) = (TAU * f64::from(vertex) / f64::from(vertex_count)).sin_cos();
                let octaves = (0..7).map(|octave| {
                    noise(
                        seed + u64::from(number),
                        cos * f64::from(2 << octave),
                        sin * f64::from(2 << octave),
                    ) * 0.55f64.powi(octave)
                });
                let distance = radius * (1.0 + 0.25 * octaves.sum::<f64>());
                [x + distance * cos, y + distance * sin]
            }))
        };
        let mut rings = vec![build_ring([x, y], radius, (radius * 1.5) as u32)];
        let holes = [[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]].into_iter().take(random.usize(1..4));
        rings.extend(holes.map(|[east, north]| {
            build_ring([x + 0.25 * radius * east, y + 0.25 * radius * north], radius * 0.1, 60)
        }));
        let rank = random.u8(1..7);
        let river = format!("river-{}", random.u8(..40));
        let properties = json!({ "id": number, "rank": rank, "river": river });
        write_feature(&mut out, &properties, "Polygon", &json!(rings))?;
    }
    Ok(())
}

/// Writes `count` winding lines of up to a few kilometres, within a square of 100 km.
pub fn write_lines(seed: u64, count: u32, mut out: impl Write) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    for number in 0..count {
        let mut position = [random.f64(), random.f64()].map(|fraction| fraction * 100_000.0);
        let mut heading = random.f64() * TAU;
        let vertex_count = 3 + (100.0 * random.f64().powi(3)) as usize;
        let path = to_positions((0..vertex_count).map(|_| {
            heading += 0.6 * (random.f64() - 0.5);
            position = [position[0] + 25.0 * heading.cos(), position[1] + 25.0 * heading.sin()];
            position
        }));
        write_feature(
            &mut out,
            &json!({ "id": number, "lanes": random.u8(1..5) }),
            "LineString",
            &json!(path),
        )?;
    }
    Ok(())
}

/// Writes `count` points that cluster into towns, within a square of 200 km.
pub fn write_points(seed: u64, count: usize, mut out: impl Write) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    // Each candidate is a position, a random number that decides whether to keep it, and a kind.
    let candidates = std::iter::repeat_with(|| {
        (
            [random.f64(), random.f64()].map(|fraction| fraction * 200_000.0),
            random.f64(),
            random.u8(..20),
        )
    });
    let clustered = candidates.filter(|&([x, y], chance, _)| {
        chance < 0.02 + noise(seed, x / 12_000.0, y / 12_000.0).powi(3)
    });
    for (number, (position, _, kind)) in clustered.take(count).enumerate() {
        write_feature(
            &mut out,
            &json!({ "id": number, "kind": format!("kind-{kind}") }),
            "Point",
            &json!(to_positions([position])[0]),
        )?;
    }
    Ok(())
}
