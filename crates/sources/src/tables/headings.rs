//! Normalizes column headings, and classifies the Japanese headings of filings and public registers.

use tochi_model::Field;
use unicode_normalization::UnicodeNormalization;

/// What a column contains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Name,
    Address,
    Field(Field),
    /// Both in one cell, as in 鉄骨造 地下2階付12階建.
    StructureAndFloors,
    /// Whether the building is planned or complete.
    ConstructionStatus,
}

/// Keywords and the column that they indicate. The first entry with a keyword in the heading applies, so
/// the unrelated columns come first: 敷地面積 is not a floor area, and 用途地域 is not a use.
const HEADINGS: &[(&[&str], Option<Column>)] = &[
    (
        &[
            "持分",
            "賃貸",
            "敷地",
            "土地",
            "用途地域",
            "所有者",
            "建築主",
            "設計",
            "施工",
            "テナント",
            "会社名",
            "比率",
            "地積",
        ],
        None,
    ),
    (
        &[
            "物件名",
            "不動産等の名称",
            "不動産の名称",
            "物件の名称",
            "資産の名称",
            "建物名",
            "マンション名",
            "事業所名",
        ],
        Some(Column::Name),
    ),
    (&["所在地", "住居表示", "住所"], Some(Column::Address)),
    (&["延床面積", "延べ面積", "延べ床面積"], Some(Column::Field(Field::FloorAreaM2))),
    (&["地上階"], Some(Column::Field(Field::FloorsAbove))),
    (&["地下階"], Some(Column::Field(Field::FloorsBelow))),
    (&["構造", "階数"], Some(Column::StructureAndFloors)),
    (&["建築時期", "建築年", "竣工", "工事完了"], Some(Column::Field(Field::Built))),
    (&["高さ"], Some(Column::Field(Field::HeightM))),
    (&["認定日", "認定年月日"], Some(Column::Field(Field::Certified))),
    (&["届出状況"], Some(Column::ConstructionStatus)),
    (&["用途"], Some(Column::Field(Field::Use))),
];

/// Returns whether `heading` is about an ownership share, the land or a person.
pub fn is_unrelated_heading(heading: &str) -> bool {
    HEADINGS
        .iter()
        .any(|(words, column)| column.is_none() && words.iter().any(|word| heading.contains(word)))
}

/// Returns the column that the normalized `heading` indicates, or `None` if the column is not read.
pub fn classify_heading(heading: &str) -> Option<Column> {
    HEADINGS
        .iter()
        .find(|(words, _)| words.iter().any(|word| heading.contains(word)))
        .and_then(|&(_, column)| column)
}

/// Returns `cell` in NFKC with single spaces, and without footnote marks such as (注3) and ※1.
pub fn strip_note_marks(cell: &str) -> String {
    let mut text: String = cell.nfkc().collect();
    while let Some((before, after)) = text.split_once("(注").or_else(|| text.split_once("(※")) {
        text = [before, after.split_once(')').map_or("", |(_, rest)| rest)].concat();
    }
    while let Some((before, after)) = text.split_once('※') {
        text = [before, after.trim_start_matches(|character: char| character.is_ascii_digit())]
            .concat();
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns `cell` in NFKC, without spaces and footnote marks.
pub fn normalize_heading(cell: &str) -> String {
    strip_note_marks(cell).replace(' ', "")
}
