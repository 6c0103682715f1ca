//! Seeded synthetic data in the publishers' formats, for the demo, tests and benchmarks.
//! None of it describes a real place, and each file says so where its format has room.

pub mod abr;
pub mod borings;
pub mod cadastre;
pub mod citygml;
pub mod enrichers;
pub mod estat;
pub mod features;
pub mod ksj;
pub mod landuse;
mod noise;
pub mod osm;
pub mod pack;
pub mod reinfolib;
pub mod survey;
mod terrain;
pub mod town;

/// Vertices as longitude and latitude, without a repeat of the first.
pub type Ring = Vec<[f64; 2]>;

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}
