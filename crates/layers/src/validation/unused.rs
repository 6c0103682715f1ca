//! Reports the newly ingested [`Partition`]s that are not used, or that supersede others.

use std::collections::BTreeMap;

use tochi_model::Diagnostics;
use tochi_model::layer::Partition;

/// Returns a diagnostic for each of the `new` partitions that is not among the `effective` ones, that
/// supersedes a `staged` one, or that replaces a `live` one from a file of another name.
pub fn describe_unused_partitions(
    new: &[Partition],
    effective: &[Partition],
    live: &[Partition],
    staged: &[Partition],
) -> Diagnostics {
    let [effective, live, staged] = [effective, live, staged].map(|partitions| {
        partitions.iter().map(|partition| (&partition.key, partition)).collect::<BTreeMap<_, _>>()
    });
    let mut diagnostics = Diagnostics::default();
    for partition in new {
        let key = &partition.key;
        if effective.get(key) != Some(&partition) {
            let reason = if partition.is_fallback() {
                "another dataset covers their extent"
            } else {
                "a newer partition exists"
            };
            diagnostics.add(&format!("partitions not used, since {reason}"), key);
        } else if staged.get(key).is_some_and(|staged| !staged.has_same_content(partition)) {
            diagnostics.add("staged partitions superseded by this run", key);
        } else if partition.series().is_some()
            && live.get(key).is_some_and(|old| old.series() != partition.series())
        {
            diagnostics
                .add("partitions that came from a file of another name, and are replaced", key);
        }
    }
    diagnostics
}
