//! Simulates a second survey of building footprints, and records the true matches, to score matching.

use std::f64::consts::TAU;

use fastrand::Rng;
use tochi_geo::{Point, Shape};

use crate::noise::noise;

/// The maximum length of the systematic offset between the two surveys.
const MAX_OFFSET_M: f64 = 3.0;
/// The distance over which the systematic offset changes.
const OFFSET_SCALE_M: f64 = 300.0;
/// The probability that the survey omits a footprint.
const MISSING_RATE: f64 = 0.1;
/// The probability that the survey traces a footprint and a neighbour as one outline.
const JOINED_RATE: f64 = 0.03;
/// The probability that the survey has a new building near a footprint.
const NEW_RATE: f64 = 0.03;
/// Only neighbours closer than this can be traced as one outline.
const JOINED_WITHIN_M: f64 = 3.0;
/// A footprint is the true match of an outline if it has over this share of the source footprints' area.
const MIN_TRUE_MATCH_AREA_SHARE: f64 = 0.75;
/// The assumed maximum width of a footprint, which bounds the search for neighbours.
const MAX_FOOTPRINT_WIDTH_M: f64 = 300.0;

/// An outline of the simulated survey, with the footprints that it comes from.
pub struct Redrawn {
    pub shape: Shape,
    /// The indexes of the source footprints: none if the outline is new, and two if they were joined.
    pub source_indexes: Vec<usize>,
    /// The true match: the only source footprint, or one with over three times the other's area.
    pub true_match: Option<usize>,
}

/// A position in metres east and north of the first footprint's centroid.
type Metres = [f64; 2];

/// Returns the simulated survey of `footprints`. Each outline gets a smooth systematic offset and up to
/// 0.3 m of random offset, is scaled by up to 10% on each axis, and has its vertices moved by up to
/// 0.2 m. Half of them are simplified by 1 m.
pub fn redraw(footprints: &[Shape], seed: u64) -> Vec<Redrawn> {
    let Some(origin) = footprints.first().map(Shape::centroid) else { return Vec::new() };
    let scale = origin.metres_per_unit();
    let mut random = Rng::with_seed(seed);
    let to_metres = |point: &Point| {
        [f64::from(point.x - origin.x) * scale[0], f64::from(point.y - origin.y) * scale[1]]
    };
    let to_point = |[x, y]: Metres| Point {
        x: origin.x + (x / scale[0]) as i32,
        y: origin.y + (y / scale[1]) as i32,
    };
    let get_outer_ring =
        |index: usize| footprints[index].polygons()[0][0].iter().map(to_metres).collect::<Vec<_>>();
    let mut by_west: Vec<_> = footprints.iter().map(Shape::bounds).enumerate().collect();
    by_west.sort_by_key(|(_, bounds)| bounds.west);
    let find_nearby = |shape: &Shape, distance_m: f64| {
        let window = shape.bounds().buffer(distance_m);
        let min_west = shape.bounds().buffer(MAX_FOOTPRINT_WIDTH_M).west;
        let candidates = &by_west[by_west.partition_point(|(_, bounds)| bounds.west < min_west)..];
        candidates
            .iter()
            .take_while(move |(_, bounds)| bounds.west <= window.east)
            .filter(move |(_, bounds)| bounds.intersects(window))
            .map(|&(index, _)| index)
    };

    let mut is_used = vec![false; footprints.len()];
    let mut survey = Vec::new();
    for (index, footprint) in footprints.iter().enumerate() {
        // The outlines to add for this footprint, each with the indexes of its source footprints.
        let mut drawn = Vec::new();
        let was_used = std::mem::replace(&mut is_used[index], true);
        if !was_used && random.f64() >= MISSING_RATE {
            let adjoins = |&other: &usize| {
                !is_used[other]
                    && footprints[other]
                        .rings()
                        .flatten()
                        .any(|&vertex| footprint.border_distance_m(vertex) < JOINED_WITHIN_M)
            };
            let joined_neighbour = if random.f64() < JOINED_RATE {
                find_nearby(footprint, JOINED_WITHIN_M).find(adjoins)
            } else {
                None
            };
            match joined_neighbour {
                Some(other) => {
                    is_used[other] = true;
                    drawn.push((
                        compute_convex_hull(
                            [get_outer_ring(index), get_outer_ring(other)].concat(),
                        ),
                        vec![index, other],
                    ));
                }
                None => drawn.push((get_outer_ring(index), vec![index])),
            }
        }
        if random.f64() < NEW_RATE {
            // Add a copy of this house nearby, if it overlaps no footprint.
            let (north, east) = (random.f64() * TAU).sin_cos();
            let distance_m = 8.0 + 20.0 * random.f64();
            let ring: Vec<_> = get_outer_ring(index)
                .iter()
                .map(|[x, y]| [x + distance_m * east, y + distance_m * north])
                .collect();
            let shape = Shape::from_rings(vec![ring.iter().copied().map(to_point).collect()]);
            let is_free = shape.is_some_and(|shape| {
                find_nearby(&shape, 0.0)
                    .all(|other| footprints[other].intersection_area(&shape, [0, 0]) == 0.0)
            });
            drawn.extend(is_free.then_some((ring, Vec::new())));
        }
        for (ring, source_indexes) in drawn {
            let shape = Shape::from_rings(vec![
                add_survey_error(ring, seed, &mut random).into_iter().map(to_point).collect(),
            ]);
            let area = |&index: &usize| footprints[index].area_m2();
            let true_match = source_indexes
                .iter()
                .find(|index| {
                    area(index)
                        > MIN_TRUE_MATCH_AREA_SHARE * source_indexes.iter().map(area).sum::<f64>()
                })
                .copied();
            survey.extend(shape.map(|shape| Redrawn { shape, source_indexes, true_match }));
        }
    }
    survey
}

/// Applies the survey's errors to one outline.
fn add_survey_error(mut ring: Vec<Metres>, seed: u64, random: &mut Rng) -> Vec<Metres> {
    if random.bool() {
        simplify(&mut ring, 1.0);
    }
    let center =
        [0, 1].map(|axis| ring.iter().map(|vertex| vertex[axis]).sum::<f64>() / ring.len() as f64);
    let offset_field = [1, 2].map(|axis| {
        1.5 * noise(seed + axis, center[0] / OFFSET_SCALE_M, center[1] / OFFSET_SCALE_M)
    });
    let offset = offset_field.map(|component| {
        component * MAX_OFFSET_M / offset_field[0].hypot(offset_field[1]).max(1.0)
    });
    let mut random_within = |limit: f64| (random.f64() * 2.0 - 1.0) * limit;
    let scale = [(); 2].map(|()| 1.0 + random_within(0.1));
    let jitter = [(); 2].map(|()| random_within(0.3));
    let perturb = |vertex: Metres| {
        [0, 1].map(|axis| {
            center[axis]
                + (vertex[axis] - center[axis]) * scale[axis]
                + offset[axis]
                + jitter[axis]
                + random_within(0.2)
        })
    };
    ring.into_iter().map(perturb).collect()
}

fn cross_product(a: Metres, b: Metres, c: Metres) -> f64 {
    (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
}

/// Removes vertices within `tolerance` of the line between their neighbours, but keeps at least four.
fn simplify(ring: &mut Vec<Metres>, tolerance: f64) {
    while ring.len() > 4 {
        let deviation = |index: usize| {
            let (a, c) =
                (ring[(index + ring.len() - 1) % ring.len()], ring[(index + 1) % ring.len()]);
            cross_product(a, ring[index], c).abs() / (c[0] - a[0]).hypot(c[1] - a[1])
        };
        let flattest = (0..ring.len()).min_by(|&a, &b| deviation(a).total_cmp(&deviation(b)));
        let Some(index) = flattest.filter(|&index| deviation(index) < tolerance) else { return };
        ring.remove(index);
    }
}

/// Returns the convex hull, by Andrew's monotone chain.
fn compute_convex_hull(mut vertices: Vec<Metres>) -> Vec<Metres> {
    vertices.sort_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
    let build_half_hull = |vertices: &mut dyn Iterator<Item = &Metres>| {
        let mut chain = Vec::<Metres>::new();
        for &next in vertices {
            while chain.last_chunk().is_some_and(|&[a, b]| cross_product(a, b, next) <= 0.0) {
                chain.pop();
            }
            chain.push(next);
        }
        chain.pop();
        chain
    };
    [build_half_hull(&mut vertices.iter()), build_half_hull(&mut vertices.iter().rev())].concat()
}

/// The accuracy of a matching between footprints and the outlines of a simulated survey.
#[derive(Debug, Clone, Copy)]
pub struct Score {
    /// The fraction of the pairs whose footprint is the outline's true match.
    pub precision: f64,
    /// The precision if every outline that joins two footprints counts as wrong.
    pub strict_precision: f64,
    /// The fraction of the outlines drawn from one footprint that are paired with it.
    pub recall: f64,
}

impl Score {
    /// Scores `pairs`, each the index of a footprint and that of an outline in `survey`.
    pub fn from_pairs(pairs: &[(usize, usize)], survey: &[Redrawn]) -> Self {
        let count = |is_correct: fn(&Redrawn, usize) -> bool| {
            pairs
                .iter()
                .filter(|&&(footprint, outline)| is_correct(&survey[outline], footprint))
                .count() as f64
        };
        let single_count = count(|outline, footprint| outline.source_indexes == [footprint]);
        Self {
            precision: count(|outline, footprint| outline.true_match == Some(footprint))
                / pairs.len() as f64,
            strict_precision: single_count / pairs.len() as f64,
            recall: single_count
                / survey.iter().filter(|outline| outline.source_indexes.len() == 1).count() as f64,
        }
    }
}
