//! Seeded value noise.

/// Returns a value between about -1 and 1 that varies smoothly over distances of about 1.
pub fn noise(seed: u64, x: f64, y: f64) -> f64 {
    // The pseudo-random value at a point of the integer lattice.
    let lattice_value = |column: f64, row: f64| {
        let hash = (column as i64 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            ^ (row as i64 as u64).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
        fastrand::Rng::with_seed(hash ^ seed.wrapping_mul(0x1656_67b1_9e37_79f9)).f64() * 2.0 - 1.0
    };
    let smoothstep = |a: f64, b: f64, t: f64| a + (b - a) * t * t * (3.0 - 2.0 * t);
    let (column, row) = (x.floor(), y.floor());
    let interpolate_row =
        |row| smoothstep(lattice_value(column, row), lattice_value(column + 1.0, row), x - column);
    smoothstep(interpolate_row(row), interpolate_row(row + 1.0), y - row)
}
