//! Builds partitions for unit tests.

use std::collections::BTreeSet;

use tochi_geo::Region;
use tochi_model::layer::{Partition, PartitionOrigin};
use tochi_model::{Citation, Edition, Instant, Payload};

/// Returns the partition `key` of the local file `{file}-{year}.geojson`, whose series is `file`.
/// Partitions of different files, years or sizes have different content.
pub fn build_partition(key: &str, file: &str, year: u16, record_count: u64) -> Partition {
    let name = format!("{file}-{year}.geojson");
    let citation = Citation {
        url: format!("file:{name}"),
        edition: Edition::from_year(year),
        retrieved_at: Instant::from_micros(0).unwrap(),
        payloads: vec![Payload {
            sha256: name.clone(),
            object: name.clone(),
            name,
            bytes: 1,
            encoding: None,
        }],
    };
    Partition {
        key: key.into(),
        counts: [(Region::Unknown, record_count)].into(),
        unlocated_count: 0,
        coverage: BTreeSet::new(),
        required_files: None,
        kinds: BTreeSet::new(),
        bounds: [139.1, 35.4, 139.2, 35.5],
        object: format!("{key} {file} {year} {record_count}"),
        bytes: 1,
        terms: String::new(),
        origin: PartitionOrigin::File {
            builder_version: Some(crate::BUILDER_VERSION),
            citation,
            partitions: 1,
            recipe: String::new(),
            series: Some(file.into()),
            is_fallback: false,
        },
        raster: None,
    }
}

/// Returns `partition` with the prefecture or municipality `code` as its coverage.
pub fn with_coverage(partition: Partition, code: &str) -> Partition {
    Partition { coverage: [Region::try_from(code.to_owned()).unwrap()].into(), ..partition }
}

/// Returns `partition` as one of a fallback dataset.
pub fn into_fallback(mut partition: Partition) -> Partition {
    if let PartitionOrigin::File { is_fallback, .. } = &mut partition.origin {
        *is_fallback = true;
    }
    partition
}
