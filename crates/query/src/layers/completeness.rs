//! Decides in which regions a release (an immutable version of a layer) has every file of its
//! publisher. Only there does the absence of a feature mean that there is none.
//!
//! The rules read nothing but the manifest, so they also apply to releases that are already stored.

use tochi_geo::Region;
use tochi_model::layer::{Drawing, Partition, PartitionKey, PartitionOrigin};

use super::manifest::Manifest;

impl Manifest {
    /// Returns whether the release has all features of `kind` in a region.
    ///
    /// `region_partitions` must be the partitions of any kind whose `coverage` has that region.
    pub fn is_complete(&self, region_partitions: &[&Partition], kind: Option<&str>) -> bool {
        let is_loaded = |file_id: &String| {
            let mut partitions = region_partitions.iter().copied().chain(&self.partitions);
            partitions.any(|partition| partition.file_id() == Some(file_id))
        };
        let mut required_files =
            region_partitions.iter().flat_map(|partition| &partition.required_files).flatten();
        if !required_files.all(is_loaded) {
            return false;
        }
        let metadata = &self.spec.about;
        let has_supplement = |set: &String| {
            region_partitions.iter().any(|partition| {
                // A publisher's ZIP contains every kind that exists for its set of files.
                PartitionKey::new(&partition.key).last_set() == Some(set)
                    && (partition.has_kind(kind) || partition.is_from_named_zip())
            })
        };
        let has_supplements = metadata.supplements.iter().all(has_supplement);
        region_partitions.iter().any(|partition| {
            let is_main_file = partition.has_kind(kind) && !metadata.is_supplement(partition);
            // Every required file is loaded at this point, so a list of them proves completeness.
            is_main_file
                && (partition.required_files.is_some()
                    || has_supplements && self.is_whole_by_name(partition))
        })
    }

    /// Returns whether the publisher's file name shows that `partition` has all of its region.
    fn is_whole_by_name(&self, partition: &Partition) -> bool {
        let spec = &self.spec;
        if spec.drawing != Drawing::Features {
            // The built-in parsers of grids, census tables and sales set `coverage` only for whole files.
            return spec.find_built_in().is_some();
        }
        let PartitionOrigin::File { series: Some(_), .. } = &partition.origin else { return false };
        // A user's recipe does not say how many files a region has.
        if !spec.find_built_in().is_some_and(|layer| layer.placement.has_one_download_per_region) {
            return false;
        }
        // The key is `[kind/]region[/part…]`, and a layer with supplements has a set as its last part.
        let expected_segment_count =
            partition.kinds.len() + 1 + usize::from(!spec.about.supplements.is_empty());
        partition.is_from_named_zip()
            || PartitionKey::new(&partition.key).segment_count() == expected_segment_count
    }

    /// Returns the partitions of any kind whose `coverage` has `region`.
    pub fn find_partitions_in(&self, region: Region) -> Vec<&Partition> {
        self.partitions.iter().filter(|partition| partition.coverage.contains(&region)).collect()
    }
}
