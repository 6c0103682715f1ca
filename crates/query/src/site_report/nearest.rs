//! Finds the points and lines of a layer that are nearest to a location.

use anyhow::Result;
use tochi_formats::{Feature, Value};
use tochi_geo::Bounds;
use tochi_model::layer::NearestSearch;

use super::finder::{Finder, Hit, Neighbour, RadiusSearch};
use super::selector::Selector;
use super::types::is_user_property;
use crate::layers::reader::{PartitionRef, Release};

/// A search tries these radii in turn, and then the layer's own, until it has found enough.
const SEARCH_RADII_M: [f64; 3] = [150.0, 500.0, 1500.0];
/// A feature joins a group only if it is at most this much farther away than the group's nearest.
const MAX_GROUP_SPAN_M: f64 = 1000.0;
/// The separator of the texts that differ within a group.
const GROUP_SEPARATOR: &str = ", ";

impl Finder<'_> {
    /// Returns the selected points and lines that are nearest to the point, the nearest first.
    pub(super) fn find_nearest<'r>(
        &self,
        release: &'r Release,
        selector: Selector<'_>,
    ) -> Result<Vec<Hit<'r>>> {
        let settings = selector.get_nearest_search();
        let margin_m = if settings.group_by.is_empty() { 0.0 } else { MAX_GROUP_SPAN_M };
        let mut last_search = self.last_search.borrow_mut();
        let smaller_radii = SEARCH_RADII_M.into_iter().filter(|&radius| radius < settings.radius_m);
        for radius_m in smaller_radii.chain([settings.radius_m]) {
            let reusable = last_search.take().filter(|search| {
                search.release_id == release.id
                    && search.kind.as_deref() == selector.kind_name()
                    && search.radius_m >= radius_m + margin_m
            });
            let search = last_search.insert(match reusable {
                Some(search) => search,
                None => self.search_radius(release, selector, radius_m + margin_m)?,
            });
            let selected = search
                .neighbours
                .iter()
                .take_while(|neighbour| neighbour.distance_m <= radius_m + margin_m)
                .filter(|neighbour| selector.includes_feature(&neighbour.decoded.feature));
            let groups = group_neighbours(selected, settings, radius_m);
            if groups.len() >= settings.count || radius_m >= settings.radius_m {
                return Ok(groups
                    .iter()
                    .map(|group| create_hit(release, group, settings))
                    .collect());
            }
        }
        Ok(Vec::new())
    }

    /// Finds the points and lines within `radius_m` in the partitions that `selector` includes.
    fn search_radius(
        &self,
        release: &Release,
        selector: Selector<'_>,
        radius_m: f64,
    ) -> Result<RadiusSearch> {
        let reader = self.layers.reader;
        let window = Bounds::from_points([self.point]).buffer(radius_m);
        let mut neighbours = Vec::new();
        for partition_ref in release.find_partitions_near(window) {
            if !selector.includes_partition(partition_ref)
                || partition_ref.partition().raster.is_some()
                || reader.open_file(partition_ref)?.has_only_polygons()
            {
                continue;
            }
            for decoded in reader.find_features(partition_ref, window)? {
                if let Some(distance_m) = decoded.measure_distance_m(self.point)
                    && distance_m <= radius_m
                {
                    let partition_index = partition_ref.index;
                    neighbours.push(Neighbour { distance_m, partition_index, decoded });
                }
            }
        }
        neighbours.sort_by(|left, right| left.distance_m.total_cmp(&right.distance_m));
        let kind = selector.kind_name().map(String::from);
        Ok(RadiusSearch { release_id: release.id, kind, radius_m, neighbours })
    }
}

/// Returns up to `settings.count` groups that start within `radius_m`. `neighbours` must be sorted by
/// distance.
fn group_neighbours<'n>(
    neighbours: impl Iterator<Item = &'n Neighbour>,
    settings: &NearestSearch,
    radius_m: f64,
) -> Vec<Vec<&'n Neighbour>> {
    let belongs_with = |neighbour: &Neighbour, first: &Neighbour| {
        let has_same_value = |property: &String| {
            let value = first.decoded.feature.get(property);
            value.is_some_and(|value| *value != Value::Null)
                && value == neighbour.decoded.feature.get(property)
        };
        !settings.group_by.is_empty()
            && neighbour.distance_m <= first.distance_m + MAX_GROUP_SPAN_M
            && settings.group_by.iter().all(has_same_value)
    };
    let mut groups = Vec::<Vec<&Neighbour>>::new();
    for neighbour in neighbours {
        if let Some(group) = groups.iter_mut().find(|group| belongs_with(neighbour, group[0])) {
            // A publisher repeats a feature for each piece of its geometry, which must count once.
            let properties = &neighbour.decoded.feature.properties;
            if group.iter().all(|member| member.decoded.feature.properties != *properties) {
                group.push(neighbour);
            }
        } else if groups.len() < settings.count && neighbour.distance_m <= radius_m {
            groups.push(vec![neighbour]);
        } else if settings.group_by.is_empty() {
            break;
        }
    }
    groups
}

/// Combines the features of `group`, which is not empty, into one hit.
fn create_hit<'r>(release: &'r Release, group: &[&Neighbour], settings: &NearestSearch) -> Hit<'r> {
    let get_partition =
        |neighbour: &Neighbour| PartitionRef { release, index: neighbour.partition_index };
    let mut feature = group[0].decoded.feature.clone();
    let mut members = Vec::new();
    if !settings.group_by.is_empty() {
        members.extend(
            group.iter().map(|member| (get_partition(member), member.decoded.feature.clone())),
        );
        for (_, member) in members.iter().skip(1) {
            merge_properties(&mut feature, member, &settings.sum);
        }
    }
    let distance_m = Some(group[0].distance_m);
    Hit { partition_ref: get_partition(group[0]), feature, share: None, distance_m, members }
}

/// Adds the properties of `member` to `merged`. A text that it lacks is appended, and a number is
/// added if it is one of `summed_properties`.
fn merge_properties(merged: &mut Feature, member: &Feature, summed_properties: &[String]) {
    for (name, value) in member.properties.iter().filter(|(name, _)| is_user_property(name)) {
        let Some((_, total)) = merged.properties.iter_mut().find(|(other, _)| other == name) else {
            merged.properties.push((name.clone(), value.clone()));
            continue;
        };
        let is_summed = summed_properties.iter().any(|summed| summed == name.as_str());
        match (total, value) {
            (total @ Value::Null, _) => total.clone_from(value),
            (Value::Int(total), Value::Int(number)) if is_summed => {
                *total = total.saturating_add(*number);
            }
            (Value::Float(total), Value::Float(number)) if is_summed => *total += number,
            (Value::Text(texts), Value::Text(text))
                if !texts.split(GROUP_SEPARATOR).any(|other| other == text.as_str()) =>
            {
                texts.extend([GROUP_SEPARATOR, text.as_str()]);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_platform(line: &str, passengers: Option<i64>) -> Feature {
        let properties = vec![
            ("station".into(), "本町".into()),
            ("line".into(), line.into()),
            ("passengers".into(), passengers.into()),
            ("year".into(), Value::Int(2022)),
        ];
        Feature { properties, ..Feature::default() }
    }

    #[test]
    fn a_group_lists_each_text_once_and_adds_only_the_summed_numbers() {
        let mut merged = create_platform("A", None);
        for (line, passengers) in [("B", Some(100)), ("A", Some(20)), ("C", None)] {
            let member = create_platform(line, passengers);
            merge_properties(&mut merged, &member, &["passengers".into()]);
        }
        assert_eq!(merged, create_platform("A, B, C", Some(120)));
    }
}
