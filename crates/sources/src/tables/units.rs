//! Finds the unit of measurement of an area or a height, wherever a table states it.
//!
//! A statement that is unclear, or that may be about another column, leaves the unit unknown.

use std::sync::LazyLock;

use regex::Regex;
use tochi_model::Field;
use unicode_normalization::UnicodeNormalization;

use super::headings::{is_unrelated_heading, strip_note_marks};

/// The unit that a text states for a quantity.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Unit {
    #[default]
    Unstated,
    /// The factor that converts a cell's number to square metres or metres.
    Scale(f64),
    /// A unit is stated, but it is unsupported or ambiguous.
    Unknown,
}

impl Unit {
    /// Combines two statements of equal precedence. A conflict gives [`Unit::Unknown`].
    pub fn merge(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unstated, unit) | (unit, Self::Unstated) => unit,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }

    /// Returns `fallback` if no unit is stated.
    pub fn or(self, fallback: Self) -> Self {
        if self == Self::Unstated { fallback } else { self }
    }

    /// Downgrades a statement that may be about another column: any unit but the default one becomes unknown.
    fn weaken(self) -> Self {
        if self == Self::Unstated || self == Self::Scale(1.0) {
            Self::Unstated
        } else {
            Self::Unknown
        }
    }

    /// Applies a multiplier such as 千 (1,000). Without a stated unit, it applies to the default one.
    fn multiply(self, factor: f64) -> Self {
        match self {
            Self::Scale(scale) => Self::Scale(scale * factor),
            Self::Unstated if factor > 1.0 => Self::Scale(factor),
            other => other,
        }
    }
}

/// What a numeric column measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    Area,
    Height,
}

const FOOT_M: f64 = 0.3048;
/// The area of one tsubo (坪).
const TSUBO_M2: f64 = 400.0 / 121.0;

/// Regular expressions for lower-case text. A pattern that matches a part of another's text comes after
/// it, and `\b` is an ASCII word boundary.
const UNIT_PATTERNS: [(&str, Quantity, Unit); 9] = [
    (
        r"sq(uare)?\.? ?(ft|feet|foot)\.?|ft\^?2|\b[grn]?sf\b|平方(フィート|英尺|呎|尺)",
        Quantity::Area,
        Unit::Scale(FOOT_M * FOOT_M),
    ),
    (
        r"畳|帖|ヘクタール|エーカー|[ck]m\^?2|\b(ha|hectares?|acres?|yd2|sq(uare)?\.? ?(yd|yards?))\b",
        Quantity::Area,
        Unit::Unknown,
    ),
    (
        r"m\^?2|sq(uare)?\.? ?m(et(er|re)s?)?\b|平米|平方(メートル|米|m)|제곱미터",
        Quantity::Area,
        Unit::Scale(1.0),
    ),
    (r"坪|つぼ|tsubos?|평|\b(pyeong|ping)\b", Quantity::Area, Unit::Scale(TSUBO_M2)),
    (r"\bmm\b|millimet(er|re)s?|ミリ(メートル)?", Quantity::Height, Unit::Scale(0.001)),
    (r"\bcm\b|centimet(er|re)s?|センチ(メートル)?", Quantity::Height, Unit::Scale(0.01)),
    (r"\bft\b\.?|feet|フィート|英尺", Quantity::Height, Unit::Scale(FOOT_M)),
    (r"\binch(es)?\b|インチ|尺", Quantity::Height, Unit::Unknown),
    (r"\bm\b|\bmet(er|re)s?\b|メートル", Quantity::Height, Unit::Scale(1.0)),
];
/// Matches a price per unit of area, which says nothing about a column's unit.
const PRICE_PATTERN: &str =
    r"(円 ?/|\bper )(坪|m2|tsubo|sq\.? ?ft|sf)|(坪|m2|平米)(単価|当た?り|あたり)";
/// Matches a proper name such as 坪井ビル, in which 坪 is not a unit.
const NAME_PATTERN: &str = "坪[一-鿿ァ-ヶ--[数単表換記]]";
const THOUSANDS_PATTERN: &str = r"千\s*(坪|m2|平|\))|thousand|\b1?,?000s?\b";
const UNIT_HEADINGS: [&str; 7] =
    ["単位", "面積単位", "面積の単位", "unit", "units", "uom", "area unit"];

struct Patterns {
    units: Vec<(Regex, Quantity, Unit)>,
    price: Regex,
    name: Regex,
    thousands: Regex,
}

/// The compiled patterns. It is `None` only if one is invalid, and every unit is then unknown.
static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).ok();
    let units =
        UNIT_PATTERNS.map(|(pattern, quantity, unit)| Some((compile(pattern)?, quantity, unit)));
    Some(Patterns {
        units: units.into_iter().collect::<Option<_>>()?,
        price: compile(PRICE_PATTERN)?,
        name: compile(NAME_PATTERN)?,
        thousands: compile(THOUSANDS_PATTERN)?,
    })
});

fn normalize_text(text: &str) -> String {
    text.nfkc().collect::<String>().to_lowercase().replace('_', " ").trim().to_owned()
}

impl Quantity {
    pub fn from_field(field: Field) -> Option<Self> {
        match field {
            Field::FloorAreaM2 => Some(Self::Area),
            Field::HeightM => Some(Self::Height),
            _ => None,
        }
    }

    /// Returns the unit of this quantity that `text` names, and the text without any unit's name.
    fn extract_unit(self, text: &str) -> (Unit, String) {
        let Some(patterns) = &*PATTERNS else { return (Unit::Unknown, String::new()) };
        let mut rest = patterns.price.replace_all(&normalize_text(text), "?").into_owned();
        let factor = if rest.contains("万坪") || rest.contains("万m2") || rest.contains("万平")
        {
            10_000.0
        } else if patterns.thousands.is_match(&rest) {
            1000.0
        } else {
            1.0
        };
        let mut stated = Unit::Unstated;
        for (pattern, quantity, unit) in &patterns.units {
            if pattern.is_match(&rest) {
                rest = pattern.replace_all(&rest, " ").into_owned();
                if *quantity == self {
                    stated = stated.merge(*unit);
                }
            }
        }
        (if stated == Unit::Unstated { stated } else { stated.multiply(factor) }, rest)
    }

    /// Returns the unit if `text` consists only of its name.
    fn parse_unit(self, text: &str) -> Unit {
        let (unit, rest) = self.extract_unit(text);
        let has_words =
            rest.contains(|letter: char| letter.is_alphanumeric() && !"千万".contains(letter));
        if has_words { Unit::Unstated } else { unit }
    }

    /// Splits `cell` into its leading number and its unit, which defaults to `column_unit`. Returns `None`
    /// if the text after the number is not a unit.
    pub fn split_cell(self, cell: &str, column_unit: Unit) -> Option<(&str, Unit)> {
        if cell.contains(['E', 'e']) && cell.parse::<f64>().is_ok_and(f64::is_finite) {
            return Some((cell, column_unit));
        }
        let end =
            cell.find(|character: char| !character.is_ascii_digit() && !".,".contains(character));
        let (digits, suffix) = cell.split_at(end.unwrap_or(cell.len()));
        let unit = match suffix.trim() {
            "" => column_unit,
            "千" => column_unit.multiply(1000.0),
            suffix => match self.parse_unit(suffix) {
                Unit::Unstated => return None,
                unit => unit,
            },
        };
        Some((digits, unit))
    }

    /// Returns the unit in a column's heading. Non-Japanese text in brackets may be an unsupported unit,
    /// so it makes the unit unknown.
    pub fn read_heading(self, heading: &str) -> Unit {
        let (unit, rest) = self.extract_unit(heading);
        let bracketed = rest.split_once(['(', '[']).map_or("", |(_, bracketed)| bracketed);
        // The range spans kana and kanji.
        let is_foreign =
            |letter: char| letter.is_alphabetic() && !('ぁ'..='\u{9fff}').contains(&letter);
        if unit == Unit::Unstated
            && (bracketed.contains(is_foreign) || bracketed.contains(['千', '万']))
        {
            return Unit::Unknown;
        }
        unit
    }

    /// Returns the unit in a title or a footnote. A note with a number, such as `面積1万㎡以上`, states a
    /// size rather than a column's unit.
    pub fn read_note(self, note: &str) -> Unit {
        let (unit, rest) = self.extract_unit(&strip_note_marks(note));
        let has_number = rest.contains(|character: char| character.is_ascii_digit());
        let has_name = PATTERNS.as_ref().is_some_and(|patterns| patterns.name.is_match(note));
        if self.is_mentioned(&rest) && !is_unrelated_heading(&rest) && !has_number && !has_name {
            unit
        } else {
            unit.weaken()
        }
    }

    /// Returns whether the `normalized` text refers to this quantity or to units.
    fn is_mentioned(self, normalized: &str) -> bool {
        let words: &[&str] = match self {
            Self::Area => &["単位", "unit", "面積", "延床", "area", "gfa"],
            Self::Height => &["単位", "unit", "高さ", "height"],
        };
        words.iter().any(|word| normalized.contains(word))
    }

    /// Returns the unit that `cell`, in another column of the same row, states for this quantity. That column
    /// has `heading`, such as "unit" or "remarks". `is_adjacent` is true if it directly follows this one.
    pub fn read_other_cell(self, cell: &str, heading: &str, is_adjacent: bool) -> Unit {
        let heading = normalize_text(heading);
        let is_unit_column = UNIT_HEADINGS.contains(&&*heading) || heading.is_empty();
        match self.parse_unit(cell) {
            Unit::Unstated if self.is_mentioned(&normalize_text(cell)) => {
                self.extract_unit(cell).0.weaken()
            }
            Unit::Unstated => {
                let is_word = cell.starts_with(char::is_alphabetic);
                if is_adjacent && is_unit_column && !heading.is_empty() && is_word {
                    Unit::Unknown
                } else {
                    Unit::Unstated
                }
            }
            unit if is_adjacent && is_unit_column => unit,
            unit => unit.weaken(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TSUBO: Unit = Unit::Scale(400.0 / 121.0);
    const SQUARE_FOOT: Unit = Unit::Scale(FOOT_M * FOOT_M);

    #[test]
    fn read_heading_recognizes_units_in_several_languages() {
        for (heading, expected) in [
            ("延床面積（㎡）", Unit::Scale(1.0)),
            ("延床面積(千m2)", Unit::Scale(1000.0)),
            ("延床面積(登記簿)", Unit::Unstated),
            ("坪数", TSUBO),
            ("延坪面積", TSUBO),
            ("GFA (tsubo)", TSUBO),
            ("연면적(평)", TSUBO),
            ("Floor area (sq ft)", SQUARE_FOOT),
            ("area_sf", SQUARE_FOOT),
            ("建筑面积(平方英尺)", SQUARE_FOOT),
            ("Surface (pi²)", Unit::Unknown),
            ("延床面積(㎡/坪)", Unit::Unknown),
            ("Shopping area", Unit::Unstated),
        ] {
            assert_eq!(Quantity::Area.read_heading(heading), expected, "{heading}");
        }
        assert_eq!(Quantity::Height.read_heading("Height (ft)"), Unit::Scale(FOOT_M));
    }

    #[test]
    fn read_note_applies_only_unambiguous_statements() {
        for (note, expected) in [
            ("※面積は坪で記載", TSUBO),
            ("All areas in square feet", SQUARE_FOOT),
            ("※土地面積は坪", Unit::Unknown),
            ("面積は1坪=3.3㎡で換算", Unit::Unknown),
            ("(坪)", Unit::Unknown),
            ("面積100坪以上の物件", Unit::Unknown),
            ("坪井不動産 面積一覧", Unit::Unknown),
            ("賃料の単位は円/坪", Unit::Unstated),
        ] {
            assert_eq!(Quantity::Area.read_note(note), expected, "{note}");
        }
        assert_eq!(Quantity::Height.read_note("Unit: sq ft"), Unit::Unstated);
    }
}
