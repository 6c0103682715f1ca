//! Builds the stations, schools, school districts and evacuation sites of the synthetic town.
//! Positions are in metres east and north of the central station.

use anyhow::Result;

use super::{MUNICIPALITY, to_degrees_ring};
use crate::neighbourhood::{self, School, Station};
use crate::pack::File;
use crate::terrain::to_degrees;

/// The year of all these datasets.
const YEAR: u16 = 2023;
/// The distance from the station that the school districts cover, in metres.
const DISTRICT_RADIUS_M: f64 = 2000.0;

/// For each school: its name, the code of its kind, and its position. The first is a landmark.
const SCHOOLS: [(&str, u32, [f64; 2]); 5] = [
    ("架空市立第一小学校", 16001, [-578.0, -315.0]),
    ("架空市立第二小学校", 16001, [260.0, 480.0]),
    ("架空市立架空中学校", 16002, [-420.0, 620.0]),
    ("架空高等学校", 16004, [-900.0, -650.0]),
    ("わかば幼稚園", 16011, [180.0, -560.0]),
];

/// Returns the stations, the schools and the evacuation sites.
pub(super) fn build_sites() -> Result<[File; 3]> {
    let stations = [
        ("架空", "009901", "架空本線", [0.0, 0.0], 48_200),
        ("架空", "009901", "見本線", [0.0, 30.0], 12_600),
        ("西架空", "009902", "架空本線", [-1900.0, -35.0], 5400),
        ("東新田", "009903", "架空本線", [2300.0, 62.0], 2100),
    ];
    let stations = stations.map(|(name, group_code, line, position, passengers)| Station {
        name,
        group_code,
        line,
        operator: "架空鉄道",
        position: to_degrees(position),
        codes: [1, 1],
        passengers,
    });
    let schools = SCHOOLS.map(|(name, class_code, position)| School {
        name,
        class_code,
        status_code: 1,
        position: to_degrees(position),
    });
    // Each school but the kindergarten is an evacuation site. The second is too near the river for floods.
    let hazards: [&[&str]; 4] = [
        &["洪水", "地震", "内水氾濫"],
        &["地震", "大規模な火事"],
        &["洪水", "崖崩れ、土石流及び地滑り", "高潮", "地震", "津波"],
        &["洪水", "地震", "大規模な火事"],
    ];
    let sites = schools.iter().zip(hazards);
    let shelters: Vec<_> =
        sites.map(|(school, hazards)| (school.name, school.position, hazards)).collect();
    Ok([
        neighbourhood::build_stations(YEAR, &stations)?,
        neighbourhood::build_schools(YEAR, MUNICIPALITY, &schools)?,
        neighbourhood::build_shelters(MUNICIPALITY, &shelters),
    ])
}

/// Returns the districts of the elementary schools, which the railway divides, and of the junior high school.
pub(super) fn build_school_districts() -> Result<[File; 2]> {
    let edge = DISTRICT_RADIUS_M;
    let build_district = |school_index: usize, south: f64, north: f64| {
        let outline = [[-edge, south], [edge, south], [edge, north], [-edge, north]];
        (SCHOOLS[school_index].0, to_degrees_ring(&outline))
    };
    let elementary = [build_district(0, -edge, 0.0), build_district(1, 0.0, edge)];
    let junior_high = [build_district(2, -edge, edge)];
    Ok([
        neighbourhood::build_school_districts("A27", YEAR, MUNICIPALITY, &elementary)?,
        neighbourhood::build_school_districts("A32", YEAR, MUNICIPALITY, &junior_high)?,
    ])
}
