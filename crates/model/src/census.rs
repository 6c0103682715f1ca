//! The differences between today's municipalities and those of the 2020 census, whose small areas
//! locate every area and building.

use std::ops::RangeInclusive;

use tochi_geo::Municipality;

/// Each ward that Hamamatsu created on 2024-01-01, with the codes of the former wards that it overlaps.
/// The former 北区 (22135) was divided between two of them.
const REORGANIZED_WARDS: [(i64, RangeInclusive<i64>); 3] =
    [(22138, 22131..=22135), (22139, 22135..=22136), (22140, 22137..=22137)];

/// The six villages of the Northern Territories, which have codes but no census.
const UNCOVERED_VILLAGES: RangeInclusive<i64> = 1695..=1700;

/// Returns the census municipalities that together contain `current`. The result is empty if the census
/// does not cover it.
///
/// ```
/// use tochi_model::census::list_census_municipalities;
///
/// let tenryu = list_census_municipalities("22140".parse().unwrap());
/// assert_eq!(tenryu, ["22137".parse().unwrap()]);
/// ```
pub fn list_census_municipalities(current: Municipality) -> Vec<Municipality> {
    match REORGANIZED_WARDS.into_iter().find(|(ward, _)| *ward == current.number()) {
        Some((_, former_wards)) => former_wards.filter_map(parse_number).collect(),
        None if is_covered(current) => vec![current],
        None => Vec::new(),
    }
}

/// Iterates over `census_code` itself, and then the current wards that have taken over its area.
pub fn iter_with_successors(census_code: Municipality) -> impl Iterator<Item = Municipality> {
    let successors = REORGANIZED_WARDS
        .into_iter()
        .filter(move |(_, former_wards)| former_wards.contains(&census_code.number()))
        .filter_map(|(ward, _)| parse_number(ward));
    std::iter::once(census_code).chain(successors)
}

/// Returns whether the census has small areas in `municipality`.
pub fn is_covered(municipality: Municipality) -> bool {
    !UNCOVERED_VILLAGES.contains(&municipality.number())
}

fn parse_number(code: i64) -> Option<Municipality> {
    format!("{code:05}").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_numbers(codes: impl IntoIterator<Item = Municipality>) -> Vec<i64> {
        codes.into_iter().map(Municipality::number).collect()
    }

    #[test]
    fn a_divided_ward_belongs_to_both_of_its_successors() {
        let list_former =
            |code: &str| to_numbers(list_census_municipalities(code.parse().unwrap()));
        assert_eq!(list_former("22138"), [22131, 22132, 22133, 22134, 22135]);
        assert_eq!(list_former("22139"), [22135, 22136]);
        assert_eq!(list_former("13101"), [13101]);
        assert_eq!(
            to_numbers(iter_with_successors("22135".parse().unwrap())),
            [22135, 22138, 22139]
        );
    }

    #[test]
    fn only_the_six_villages_are_not_covered() {
        let is_code_covered = |code: &str| is_covered(code.parse().unwrap());
        assert_eq!(["01694", "01695", "01700"].map(is_code_covered), [true, false, false]);
    }
}
