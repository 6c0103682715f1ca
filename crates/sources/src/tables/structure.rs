//! Parses a cell that describes a building's structure and its numbers of floors.

use tochi_model::{Field, Value};

const MAX_FLOORS: i64 = 200;

/// With any of these, the text names a mix of structures, an exception or another structure.
const STRUCTURE_QUALIFIERS: [&str; 4] = ["一部", "以外", "ブロック", "混構造"];
/// Each word with its structure class. A word that starts with another comes before it.
const STRUCTURES: [(&str, &str); 12] = [
    ("非木", "not_wood"),
    ("軽量S", "light_steel"),
    ("鉄筋鉄骨コンクリート", "steel_reinforced_concrete"),
    ("鉄骨鉄筋コンクリート", "steel_reinforced_concrete"),
    ("SRC", "steel_reinforced_concrete"),
    ("鉄筋コンクリート", "reinforced_concrete"),
    ("RC", "reinforced_concrete"),
    ("軽量鉄骨", "light_steel"),
    ("鉄骨", "steel"),
    ("S", "steel"),
    ("木", "wood"),
    ("W", "wood"),
];

/// Returns whether `rest` starts with `word`, which is neither negated nor part of a Latin word.
/// `before` is the text that precedes `rest`.
fn is_whole_word(word: &str, before: &str, rest: &str) -> bool {
    let is_letter = |character: char| character.is_ascii_alphabetic();
    rest.strip_prefix(word).is_some_and(|after| {
        // In `SRC B2F` without its space, the B starts the floors.
        let starts_basement =
            after.strip_prefix('B').is_some_and(|next| next.starts_with(char::is_numeric));
        let is_word_prefix =
            word.ends_with(is_letter) && after.starts_with(is_letter) && !starts_basement;
        let is_word_suffix = word.starts_with(is_letter) && before.ends_with(is_letter);
        !(is_word_prefix || is_word_suffix || before.ends_with('非'))
    })
}

/// Returns the structure and the floors in a `text` such as `鉄骨造陸屋根地下2階付12階建`, `SRC造B2F/12F` or
/// `地上12階`. A field with several candidates is omitted. `heading` says what a bare number counts.
pub fn parse_structure_and_floors(text: &str, heading: &str) -> Vec<(Field, Value)> {
    let mut structures = Vec::new();
    let mut floors_above = Vec::new();
    let mut floors_below = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let before = text.get(..text.len() - rest.len()).unwrap_or_default();
        let after_digits = rest.trim_start_matches(|character: char| character.is_ascii_digit());
        if let Some((word, name)) =
            STRUCTURES.iter().find(|(word, _)| is_whole_word(word, before, rest))
        {
            structures.push(*name);
            rest = rest.trim_start_matches(word);
        } else if let Some(number) =
            rest.strip_suffix(after_digits).and_then(|digits| digits.parse::<i64>().ok())
        {
            let is_bare_count = rest == text && after_digits.is_empty() && heading.contains("階数");
            let is_floors =
                after_digits.starts_with(['階', 'F']) || before.ends_with('B') || is_bare_count;
            let is_basement_column = heading.contains("地下") && !heading.contains("地上");
            let has_basement_prefix = before.ends_with("地下") || before.ends_with('B');
            let is_below = has_basement_prefix || before.is_empty() && is_basement_column;
            // A penthouse (塔屋) is not a floor.
            if is_floors && !before.ends_with("塔屋") && number <= MAX_FLOORS {
                let floors = if is_below { &mut floors_below } else { &mut floors_above };
                floors.push(number);
            }
            rest = after_digits;
        } else {
            rest = rest.get(first.len_utf8()..).unwrap_or_default();
        }
    }
    structures.dedup();
    let is_qualified = STRUCTURE_QUALIFIERS.iter().any(|qualifier| text.contains(qualifier));
    let mut facts = Vec::new();
    if let [class] = structures[..]
        && !is_qualified
    {
        facts.push((Field::Structure, Value::coded(text, Some(class))));
    }
    for (field, counts) in [(Field::FloorsAbove, floors_above), (Field::FloorsBelow, floors_below)]
    {
        if let [count] = counts[..] {
            facts.push((field, count.into()));
        }
    }
    facts
}
