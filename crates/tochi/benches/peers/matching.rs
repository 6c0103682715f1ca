//! Benchmarks the quality and the speed of footprint matching, in memory.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_geo::{Point, Shape};
use tochi_model::{Record, Role, Source};
use tochi_registry::matching::{self, GridIndex, Outline};
use tochi_sample::survey::{self, Redrawn, Score};
use tochi_sample::town::Town;

use crate::Args;
use crate::measure::is_installed_by;

const FOOTPRINT_COUNT: usize = 300_000;
const RUN_COUNT: usize = 5;
/// The distance between copies of the city: 0.2 degrees, in units of 1e-7 degrees.
const COPY_SPACING: i32 = 2_000_000;

/// The third-party baseline: Shapely computes the intersection over union of every overlapping pair, on two
/// threads. Loading is not timed.
const SHAPELY_SCRIPT: &str = "
import time, numpy, shapely
from concurrent.futures import ThreadPoolExecutor
a, b = (shapely.from_wkb(open(name).read().split()) for name in ('first', 'second'))
def join(part):
    i, j = tree.query(part, predicate='intersects')
    shared = shapely.area(shapely.intersection(part[i], a[j]))
    return shared / (shapely.area(part[i]) + shapely.area(a[j]) - shared)
times = []
for _ in range(3):
    start = time.perf_counter()
    tree = shapely.STRtree(a)
    list(ThreadPoolExecutor(2).map(join, numpy.array_split(b, 16)))
    times.append(time.perf_counter() - start)
print(sorted(times)[1])";

/// Returns the footprints of `--city`, or else of a synthetic town.
fn load_footprints(args: &Args, directory: &Path) -> Result<Vec<Shape>> {
    let Some(city) = args.city.first() else {
        let to_point = |&[lon, lat]: &[f64; 2]| Point::from_degrees(lon, lat);
        let buildings = Town::new(args.seed, 3200.0)?.buildings.into_iter();
        return Ok(buildings
            .filter_map(|building| {
                Shape::from_rings(vec![building.footprint.iter().filter_map(to_point).collect()])
            })
            .collect());
    };
    let mut shapes = Vec::new();
    for input in tochi_sources::detect_inputs(
        std::slice::from_ref(city),
        None,
        None,
        directory,
        &tochi_sources::RecipeCatalog::default(),
    )?
    .inputs
    {
        let parsed = tochi_sources::read_records(
            Source::Plateau,
            &input.document,
            None,
            &tochi_sources::AddedCodes::default(),
        )?;
        shapes.extend(parsed.records.iter().filter_map(Record::shape).cloned());
    }
    Ok(shapes)
}

/// Returns the index pairs of a footprint and an outline that tochi matches as one building.
fn match_footprints(footprints: &[Shape], survey: &[Redrawn]) -> Vec<(usize, usize)> {
    let shapes = footprints.iter().chain(survey.iter().map(|outline| &outline.shape));
    let outlines: Vec<_> = shapes
        .enumerate()
        .map(|(index, shape)| Outline::from_shape(shape, index < footprints.len()))
        .collect();
    let clusters = matching::cluster_outlines(&outlines, &[]).clusters;
    let members = clusters.iter().flat_map(|cluster| {
        cluster.filter_outlines(Role::is_member).skip(1).map(|member| (cluster.anchor, member))
    });
    members.map(|(footprint, member)| (footprint, member - footprints.len())).collect()
}

/// Measures precision and recall against a simulated second survey, beside a plain overlap threshold.
pub fn measure_quality(args: &Args, directory: &Path) -> Result<()> {
    let footprints = load_footprints(args, directory)?;
    let survey = survey::redraw(&footprints, args.seed);
    let boxes = GridIndex::new(footprints.iter().map(Shape::bounds).enumerate());
    let mut iou_pairs = Vec::new();
    for (index, Redrawn { shape, .. }) in survey.iter().enumerate() {
        boxes.for_each_intersecting(shape.bounds(), |other| {
            iou_pairs.extend((shape.iou(&footprints[other]) > 0.5).then_some((other, index)))
        });
    }
    println!(
        "\n| {} footprints, redrawn | Precision | Counting a house with its shed as wrong | Recall |\n|---|--:|--:|--:|",
        HumanCount(footprints.len() as u64)
    );
    for (rule, pairs) in [
        ("tochi", match_footprints(&footprints, &survey)),
        ("Intersection over union above 0.5", iou_pairs),
    ] {
        let Score { precision, strict_precision, recall } = Score::from_pairs(&pairs, &survey);
        println!(
            "| {rule} | {:.2}% | {:.2}% | {:.2}% |",
            precision * 100.0,
            strict_precision * 100.0,
            recall * 100.0
        );
    }
    Ok(())
}

/// Measures matching 300,000 footprints with a simulated second survey, beside Shapely.
pub fn measure_speed(args: &Args, directory: &Path) -> Result<()> {
    // Repeat the city eastward until there are enough footprints.
    let city = load_footprints(args, directory)?;
    let copies = (0..).flat_map(|copy| city.iter().map(move |shape| (copy * COPY_SPACING, shape)));
    let moved = copies.filter_map(|(east, shape)| {
        Shape::from_rings(
            shape
                .rings()
                .map(|ring| {
                    ring.iter().map(|vertex| Point { x: vertex.x + east, ..*vertex }).collect()
                })
                .collect(),
        )
    });
    // The survey omits some footprints, so it starts from a fifth more than are needed.
    let mut footprints: Vec<_> = moved.take(FOOTPRINT_COUNT * 6 / 5).collect();
    let mut survey = survey::redraw(&footprints, args.seed);
    footprints.truncate(FOOTPRINT_COUNT);
    survey.truncate(FOOTPRINT_COUNT);

    let threads = rayon::ThreadPoolBuilder::new().num_threads(2).build()?;
    let mut times = [(); RUN_COUNT].map(|()| {
        let start = Instant::now();
        threads.install(|| std::hint::black_box(match_footprints(&footprints, &survey)));
        start.elapsed().as_secs_f64()
    });
    times.sort_by(f64::total_cmp);
    let median_seconds = times[RUN_COUNT / 2];
    println!(
        "\n| {0} against {0} footprints, two threads | Seconds | Time ÷ first row |\n|---|--:|--:|",
        HumanCount(survey.len() as u64)
    );
    println!("| tochi: offsets, overlaps and clusters | {median_seconds:.3} | 1.00 |");
    if is_installed_by("python3 -c 'import shapely'", "Shapely") {
        for (name, shapes) in [
            ("first", footprints.iter().collect::<Vec<_>>()),
            ("second", survey.iter().map(|outline| &outline.shape).collect()),
        ] {
            let mut file = BufWriter::new(File::create(directory.join(name))?);
            shapes.into_iter().try_for_each(|shape| {
                writeln!(file, "{}", hex::encode(WkbBuilder::encode_shape(shape)))
            })?;
            file.flush()?;
        }
        let output =
            Command::new("python3").args(["-c", SHAPELY_SCRIPT]).current_dir(directory).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let seconds: f64 = String::from_utf8(output.stdout)?
            .trim()
            .parse()
            .context("the Shapely script did not print a number")?;
        println!("| Shapely: overlaps only | {seconds:.3} | {:.2} |", seconds / median_seconds);
    }
    Ok(())
}
