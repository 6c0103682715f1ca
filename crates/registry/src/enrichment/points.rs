//! Selects the point records in a footprint that describe the building itself, as opposed to a tenant.

use tochi_address::build_name_key;
use tochi_model::{Field, Source};

use crate::observations::history::Period;

/// Returns those of `points` that describe the building with these `outlines`: at most one item, such as
/// a Wikidata item, and the latest reply of a reverse geocoder.
pub fn select_describing_points<'a>(
    outlines: &[&Period],
    points: &[&'a Period],
) -> Vec<&'a Period> {
    let filter_source = |has_property: fn(Source) -> bool| {
        points.iter().copied().filter(move |point| has_property(point.rank.source))
    };
    let items: Vec<_> = filter_source(Source::has_linked_items).collect();
    let latest_reply =
        filter_source(Source::is_reverse_geocoder).max_by_key(|reply| reply.rank.run);
    select_item(outlines, &items).into_iter().chain(latest_reply).collect()
}

/// Returns the only one of `items` that matches `outlines`. If an outline has a Wikidata ID, the item must
/// have that ID. Otherwise, if an outline has a name, the item must have that name. Any other item may
/// be a tenant or a misplaced neighbor.
fn select_item<'a>(outlines: &[&Period], items: &[&'a Period]) -> Option<&'a Period> {
    if items.is_empty() {
        return None;
    }
    let criterion = [&[Field::Wikidata][..], &[Field::Name, Field::NameEn]]
        .into_iter()
        .map(|fields| (fields, list_name_keys(outlines, fields)))
        .find(|(_, outline_keys)| !outline_keys.is_empty());
    let mut matching_items = items.iter().copied().filter(|&item| {
        criterion.as_ref().is_none_or(|(fields, outline_keys)| {
            list_name_keys(&[item], fields).iter().any(|key| outline_keys.contains(key))
        })
    });
    let first = matching_items.next()?;
    matching_items.next().is_none().then_some(first)
}

/// Returns the normalized text of each of `fields` in each of `periods`.
fn list_name_keys(periods: &[&Period], fields: &[Field]) -> Vec<String> {
    periods
        .iter()
        .flat_map(|period| fields.iter().filter_map(|&field| period.record.get_text(field)))
        .map(build_name_key)
        .collect()
}
