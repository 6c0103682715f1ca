//! Selects the effective [`Partition`]s of one [`Edition`] of a layer: those that no other supersedes.
//! This ensures that no feature is published twice.
//!
//! A *series* is the successive versions of one source file. A *fallback* partition is used only where
//! no other dataset of the layer has data.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use tochi_geo::{FirstMesh, Region};
use tochi_model::layer::{Partition, PartitionKey};
use tochi_model::{Check, Citation, Edition, InputError, Instant};

/// Returns the `partitions` that no other supersedes, ordered by key. Of two with the same key,
/// recency and content, the later in `partitions` is returned.
///
/// Fails if two files conflict, or if their features could overlap. Errors name `edition_name`.
pub fn select_effective_partitions(
    mut partitions: Vec<Partition>,
    edition_name: &str,
) -> Result<Vec<Partition>> {
    remove_misdated(&mut partitions);
    partitions.sort_by_cached_key(|partition| (!partition.is_fallback(), get_recency(partition)));
    remove_older_files_of_series(&mut partitions);
    let mut by_key = select_last_by_key(partitions, edition_name)?;

    let mut superseded_keys = find_superseded_nested_keys(&by_key, edition_name)?;
    let (fallbacks, primaries): (Vec<_>, Vec<_>) =
        by_key.values().partition(|partition| partition.is_fallback());
    let covered = fallbacks.into_iter().filter(|fallback| is_covered(fallback, &primaries));
    superseded_keys.extend(covered.map(|fallback| fallback.key.clone()));
    by_key.retain(|key, _| !superseded_keys.contains(key));
    Ok(by_key.into_values().collect())
}

/// Returns the sort key by which files supersede each other. It does not depend on the order of the
/// jobs, so neither an older edition nor a late retry can undo a newer release.
fn get_recency(partition: &Partition) -> Option<(Edition, Instant)> {
    partition.citation().map(|citation| (citation.edition.clone(), citation.retrieved_at))
}

fn get_file_location(partition: &Partition) -> &str {
    partition.citation().map_or("", |citation| citation.location())
}

fn get_year(partition: &Partition) -> Option<u16> {
    partition.citation()?.edition.year()
}

/// Removes the partitions of each file that was ingested again later with another edition. The later
/// ingest corrects the file's date.
fn remove_misdated(partitions: &mut Vec<Partition>) {
    let identify_file =
        |citation: &Citation| (citation.location().to_owned(), citation.list_hashes().concat());
    let mut last_ingests = BTreeMap::new();
    for citation in partitions.iter().filter_map(Partition::citation) {
        if citation.edition.is_dated() {
            let ingest = Some((citation.retrieved_at, citation.edition.clone()));
            let last = last_ingests.entry(identify_file(citation)).or_insert(None);
            *last = ingest.max(last.take());
        }
    }
    partitions.retain(|partition| {
        let Some(citation) = partition.citation() else { return true };
        match last_ingests.get(&identify_file(citation)) {
            Some(Some((_, edition))) => {
                !citation.edition.is_dated() || *edition == citation.edition
            }
            _ => true,
        }
    });
}

/// Keeps only the newest file of each series, even where an older one has additional keys.
fn remove_older_files_of_series(partitions: &mut Vec<Partition>) {
    let mut newest_by_series = BTreeMap::new();
    for partition in partitions.iter() {
        if let Some(series) = partition.series() {
            let newest = newest_by_series.entry(series.to_owned()).or_insert(None);
            *newest = get_recency(partition).max(newest.take());
        }
    }
    partitions.retain(|partition| {
        partition.series().is_none_or(|series| newest_by_series[series] == get_recency(partition))
    });
}

/// Returns the last of `partitions` for each key. Fails if two equally recent ones differ.
fn select_last_by_key(
    partitions: Vec<Partition>,
    edition_name: &str,
) -> Result<BTreeMap<String, Partition>> {
    let mut by_key = BTreeMap::<String, Partition>::new();
    for partition in partitions {
        if let Some(previous) = by_key.get(&partition.key)
            && get_recency(previous) == get_recency(&partition)
            && !previous.has_same_content(&partition)
        {
            bail!(
                "{} and {} differ for {} of {edition_name}; leave one out",
                get_file_location(previous),
                get_file_location(&partition),
                partition.key
            );
        }
        by_key.insert(partition.key.clone(), partition);
    }
    Ok(by_key)
}

/// Compares each partition with those whose keys are nested in its own, as the part `14103/0200/7` is
/// in the whole `14103/0200`, if they come from different series. Returns the superseded keys.
/// A fallback part never supersedes a whole that covers its region.
///
/// Fails if a part and its whole overlap, and neither can supersede the other.
fn find_superseded_nested_keys(
    by_key: &BTreeMap<String, Partition>,
    edition_name: &str,
) -> Result<BTreeSet<String>> {
    let mut superseded_keys = BTreeSet::new();
    for (key, part) in by_key {
        for whole in PartitionKey::new(key).ancestors().filter_map(|ancestor| by_key.get(ancestor))
        {
            if whole.series().is_some() && whole.series() == part.series() {
                continue;
            }
            let has_coverage = !whole.coverage.is_empty();
            let is_newer = get_recency(whole) >= get_recency(part);
            if is_newer && whole.is_fallback() || has_coverage && (is_newer || part.is_fallback()) {
                superseded_keys.insert(part.key.clone());
            } else if whole.is_fallback() {
                superseded_keys.insert(whole.key.clone());
            } else {
                let cause = format!(
                    "the file is a part of {} in {edition_name}, so features could repeat; ingest the complete package under its published file name",
                    get_file_location(whole)
                );
                bail!(InputError::new(get_file_location(part), cause).with_check(Check::Column));
            }
        }
    }
    Ok(superseded_keys)
}

/// Returns whether the non-fallback partitions `primaries` cover the area of `fallback`, or all of its
/// meshes if it has no area code. A primary counts only if it is not older, has the same
/// [`Partition::kinds`], and has all [`PartitionKey::sets`] of `fallback`.
fn is_covered(fallback: &Partition, primaries: &[&Partition]) -> bool {
    let sets: Vec<_> = PartitionKey::new(&fallback.key).sets().collect();
    let comparable = primaries.iter().filter(|primary| {
        let key = PartitionKey::new(&primary.key);
        primary.kinds == fallback.kinds
            && get_year(primary) >= get_year(fallback)
            && sets.iter().all(|&set| key.sets().any(|other| other == set))
    });
    let mut covered_regions = comparable.flat_map(|primary| &primary.coverage);
    if let Some(&Region::Code(code)) = fallback.coverage.first() {
        return covered_regions
            .any(|region| matches!(region, Region::Code(other) if other.overlaps(code)));
    }
    let [west, south, east, north] = fallback.bounds;
    let corners = FirstMesh::containing([west, south]).zip(FirstMesh::containing([east, north]));
    corners.is_some_and(|(south_west, north_east)| {
        let mut meshes = (south_west.row()..=north_east.row()).flat_map(|row| {
            (south_west.column()..=north_east.column())
                .filter_map(move |column| FirstMesh::new(column, row))
        });
        meshes.all(|mesh| covered_regions.clone().any(|&region| region == Region::Mesh(mesh)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{build_partition, into_fallback, with_coverage};

    fn select(partitions: &[&Partition]) -> Result<Vec<Partition>> {
        select_effective_partitions(partitions.iter().copied().cloned().collect(), "test")
    }

    #[test]
    fn the_newer_edition_wins_in_either_order() {
        let old = build_partition("13", "a", 2020, 5);
        let new = build_partition("13", "b", 2021, 5);
        assert_eq!(select(&[&old, &new]).unwrap(), std::slice::from_ref(&new));
        assert_eq!(select(&[&new, &old]).unwrap(), [new]);
    }

    #[test]
    fn a_newer_file_removes_all_partitions_of_its_series() {
        let old = build_partition("13", "a", 2020, 5);
        let new = build_partition("14", "a", 2021, 5);
        assert_eq!(select(&[&old, &new]).unwrap(), [new]);
    }

    #[test]
    fn equally_recent_files_with_different_content_conflict() {
        let first = build_partition("13", "a", 2020, 5);
        let second = build_partition("13", "b", 2020, 5);
        assert!(select(&[&first, &second]).is_err());
    }

    #[test]
    fn a_whole_supersedes_an_older_part_and_rejects_a_newer_one() {
        let whole = with_coverage(build_partition("14/0200", "whole", 2021, 5), "14");
        let older_part = build_partition("14/0200/7", "part", 2020, 5);
        let newer_part = build_partition("14/0200/7", "part", 2022, 5);
        assert!(select(&[&whole, &newer_part]).is_err());
        assert_eq!(select(&[&whole, &older_part]).unwrap(), [whole]);
    }

    #[test]
    fn a_fallback_is_used_only_where_no_other_partition_covers_it() {
        let primary = with_coverage(build_partition("13101", "primary", 2021, 5), "13101");
        let covered = into_fallback(with_coverage(build_partition("13", "a", 2020, 5), "13"));
        let uncovered = into_fallback(with_coverage(build_partition("14", "b", 2020, 5), "14"));
        assert_eq!(select(&[&primary, &covered, &uncovered]).unwrap(), [primary, uncovered]);
    }
}
