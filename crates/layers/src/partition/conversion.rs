//! Converts the [`Partition`]s that were stored before their layer was merged into merge inputs.
//!
//! A layer becomes merged when its recipe gains `whole_from`. Until then each file had partitions of its
//! own, whose keys have the parts of the file name and whose series have no year.

use std::collections::BTreeMap;

use tochi_model::layer::{FileList, Partition, PartitionOrigin};
use tochi_sources::Recipe;

use super::merge::{describe_input, format_file_id};

/// Replaces each of `partitions` that has a stored object with the input that `recipe`, which must be
/// of a merged layer, parses its file into.
pub(crate) fn convert_to_inputs<'a>(
    recipe: &Recipe,
    partitions: impl Iterator<Item = &'a mut Partition>,
) {
    let unmerged: Vec<_> = partitions.filter(|partition| !partition.object.is_empty()).collect();
    let new_series_by_old: BTreeMap<_, _> = unmerged
        .iter()
        .filter_map(|partition| {
            let series = partition.series()?;
            let year = partition.citation()?.edition.year();
            Some((series.to_owned(), recipe.qualify_series(series.into(), year)))
        })
        .collect();
    for partition in unmerged {
        let mut origin = partition.origin.clone();
        let PartitionOrigin::File { citation, series, .. } = &mut origin else { continue };
        let year = citation.edition.year();
        *series = series.take().map(|series| recipe.qualify_series(series, year));
        let file_id = format_file_id(citation, series.is_some());
        // The list for a year that adds to earlier ones did not name their files.
        let is_list_valid = year.is_none_or(|year| !recipe.is_incremental_year(year));
        let rename = |files: FileList| {
            files.into_iter().map(|id| new_series_by_old.get(&id).cloned().unwrap_or(id)).collect()
        };
        let segments: Vec<_> = partition.key.split('/').take(partition.kinds.len() + 1).collect();
        let key = segments.join("/");
        let input =
            describe_input(&key, &file_id, partition.record_count(), &partition.terms, origin);
        *partition = Partition {
            coverage: partition.coverage.clone(),
            kinds: partition.kinds.clone(),
            required_files: partition.required_files.take().filter(|_| is_list_valid).map(rename),
            ..input
        };
    }
}

#[cfg(test)]
mod tests {
    use tochi_sources::RecipeCatalog;

    use super::*;
    use crate::test_support::build_partition;

    #[test]
    fn an_input_has_no_part_and_keeps_its_file_list_only_if_its_year_is_whole() {
        let recipe = RecipeCatalog::default().get_by_name("storm-surge").unwrap();
        let mut partitions = [("28/_1", "a", 2020), ("13", "b", 2024)].map(|(key, file, year)| {
            let required_files = Some([file.to_owned()].into());
            Partition { required_files, ..build_partition(key, file, year, 5) }
        });
        convert_to_inputs(&recipe, partitions.iter_mut());
        let [partial, whole] = partitions;
        assert_eq!(partial.key, "28 of a-2020.geojson");
        assert_eq!(partial.series(), Some("a 2020"));
        assert_eq!(partial.required_files, None);
        assert_eq!(whole.required_files, Some(["b 2024".to_owned()].into()));
    }
}
