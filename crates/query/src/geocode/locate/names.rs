//! Compares a user's name for a building with the names that its sources give it.

use tochi_address::build_name_key;
use tochi_model::Building;
use unicode_normalization::UnicodeNormalization;

use crate::geocode::search;

/// A shorter number without a unit may be that of a building, not of a room.
const MIN_ROOM_NUMBER_DIGITS: usize = 3;

/// Returns whether `building` itself has `name`. Tenants are ignored, since a chain has many branches.
pub fn has_name(building: &Building, name: &str) -> bool {
    let key = build_name_key(name);
    search::list_names(building, &[]).any(|known_name| build_name_key(known_name) == key)
}

/// Returns `name` without the floors and rooms at its end, as in `山田ビル 3階 301号室`. Any other
/// word, such as `第二ビル` or `2号館`, makes it the name of another building.
pub fn strip_floor_and_room(name: &str) -> &str {
    let mut name = name.trim();
    while let Some((before, last)) = name.rsplit_once(char::is_whitespace)
        && is_floor_or_room(last)
    {
        name = before.trim_end();
    }
    name
}

fn is_floor_or_room(word: &str) -> bool {
    let word = word.nfkc().collect::<String>().to_uppercase();
    let number = word.trim_start_matches("地下").trim_start_matches(['B', '#']);
    let unit = number.trim_start_matches(|digit: char| {
        digit.is_ascii_digit() || "一二三四五六七八九十".contains(digit)
    });
    let digit_count = number.chars().count() - unit.chars().count();
    match unit {
        "" | "号" => digit_count >= MIN_ROOM_NUMBER_DIGITS,
        _ => {
            digit_count > 0
                && ["階", "F", "号室", "室"].iter().any(|suffix| unit.starts_with(suffix))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_floors_and_rooms_are_stripped_from_a_name() {
        for (name, expected) in [
            ("山田ビル 3階 301号室", "山田ビル"),
            ("山田 ビル　Ｂ１Ｆ", "山田 ビル"),
            ("山田ビル 1005", "山田ビル"),
            ("とみおか 第二ビル", "とみおか 第二ビル"),
            ("とみおか 2号館", "とみおか 2号館"),
            ("とみおか 2", "とみおか 2"),
        ] {
            assert_eq!(strip_floor_and_room(name), expected);
        }
    }
}
