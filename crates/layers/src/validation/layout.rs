//! Checks that all [`Partition`]s of a release were parsed with compatible versions of their [`Recipe`],
//! and are keyed by the same level of region, such as by prefecture.

use std::collections::{BTreeMap, BTreeSet};

use tochi_model::layer::{Partition, PartitionKey, PartitionOrigin};
use tochi_model::{Check, Diagnostic};
use tochi_sources::{Recipe, RecipeCatalog, Violation, Violations};

/// Fails if one of `partitions` was read by an incompatible version of `recipe`, or if those of one
/// kind of feature are keyed by different levels of region. `recipes` must have the earlier versions.
pub fn check_uniform_layout(
    recipe: &Recipe,
    recipes: &RecipeCatalog,
    partitions: &[Partition],
) -> Result<(), Violations> {
    let reject = |cause: &str, files: Vec<&str>| {
        if files.is_empty() {
            return Ok(());
        }
        let mut cases = Diagnostic::default();
        for file in files {
            cases.add(file);
        }
        let cause = format!("{}: {cause}", recipe.name);
        Err(Violations(vec![Violation::new(Check::Column, cause, cases)]))
    };
    reject(
        "the recipe has changed, so one run must bring all of its files, and this one lacks some",
        find_incompatible_files(recipe, recipes, partitions),
    )?;
    reject(
        "these files' names would partition the layer in different ways, and features could repeat",
        find_mixed_region_levels(partitions),
    )
}

/// Returns the files that `recipe` would read differently from the version that read them.
fn find_incompatible_files<'a>(
    recipe: &Recipe,
    recipes: &RecipeCatalog,
    partitions: &'a [Partition],
) -> Vec<&'a str> {
    let mut files = BTreeSet::new();
    let mut compatibility_cache = BTreeMap::new();
    for partition in partitions {
        let PartitionOrigin::File { citation, recipe: hash, .. } = &partition.origin else {
            continue;
        };
        let year = citation.edition.year().unwrap_or_default();
        let is_compatible = *compatibility_cache.entry((hash, year)).or_insert_with(|| {
            recipes.get_by_hash(hash).is_ok_and(|earlier| recipe.is_compatible_with(&earlier, year))
        });
        if !is_compatible {
            files.insert(citation.location());
        }
    }
    Vec::from_iter(files)
}

/// Finds the first kind of feature whose partitions are keyed by several levels of region, and returns
/// one file for each level. Fallback partitions are ignored.
fn find_mixed_region_levels(partitions: &[Partition]) -> Vec<&str> {
    let mut levels_by_kind = BTreeMap::<_, BTreeMap<_, _>>::new();
    for partition in partitions.iter().filter(|partition| !partition.is_fallback()) {
        if let Some(citation) = partition.citation() {
            let level = PartitionKey::new(&partition.key).region_level(partition.kinds.len());
            levels_by_kind.entry(&partition.kinds).or_default().insert(level, citation.location());
        }
    }
    let mixed = levels_by_kind.into_values().find(|files_by_level| files_by_level.len() > 1);
    mixed.map_or_default(|files_by_level| files_by_level.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{build_partition, into_fallback};

    #[test]
    fn only_a_fallback_may_have_another_region_level() {
        let tokyo = build_partition("13", "tokyo", 2021, 1);
        let kanagawa = build_partition("14", "kanagawa", 2021, 1);
        let nationwide = build_partition("all", "japan", 2021, 1);
        assert_eq!(find_mixed_region_levels(&[tokyo.clone(), kanagawa]).len(), 0);
        assert_eq!(find_mixed_region_levels(&[tokyo.clone(), nationwide.clone()]).len(), 2);
        assert_eq!(find_mixed_region_levels(&[tokyo, into_fallback(nationwide)]).len(), 0);
    }
}
