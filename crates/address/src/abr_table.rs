//! The stored form of the Address Base Registry (ABR): one table for each municipality, or for
//! numbers one for each town. A table has a header with the names of its area, and rows that start with
//! their ID. The crate documentation explains the parts of a town name: oaza, chome and koaza.

use rustc_hash::FxHashMap;
use tochi_geo::{Municipality, Point};

use crate::number_index::{NumberIndex, parse_point};
use crate::numbers::{self, NumberKind};
use crate::{City, Town};

/// The kind of entity that a table lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AbrTableKind {
    Prefecture,
    City,
    Town,
    Numbers(NumberKind),
}

impl AbrTableKind {
    /// All kinds, from the least to the most specific.
    pub const ALL: [Self; 6] = [
        Self::Prefecture,
        Self::City,
        Self::Town,
        Self::Numbers(NumberKind::Block),
        Self::Numbers(NumberKind::House),
        Self::Numbers(NumberKind::Lot),
    ];

    /// Returns the name that the ABR's files use for the kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prefecture => "pref",
            Self::City => "city",
            Self::Town => "town",
            Self::Numbers(NumberKind::Block) => "blk",
            Self::Numbers(NumberKind::House) => "rsdt",
            Self::Numbers(NumberKind::Lot) => "parcel",
        }
    }
}

/// The ID of a stored table, such as `13105/rsdt_pos/0001001` or `13105/town`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AbrTableId {
    /// The municipality or prefecture.
    pub city: Municipality,
    /// The kind of entity that the table lists.
    pub kind: AbrTableKind,
    /// The town ID for a table of numbers, and otherwise an empty string.
    pub town: String,
    /// Whether the table has the coordinates of the entities instead of their names. The ABR publishes
    /// them in a separate table with the same row IDs.
    pub has_positions: bool,
}

impl AbrTableId {
    /// Parses the text that `Display` produces.
    pub fn parse(id: &str) -> Option<Self> {
        let mut parts = id.split('/');
        let city = parts.next()?.parse().ok()?;
        let name = parts.next()?;
        let kind = AbrTableKind::ALL
            .into_iter()
            .find(|kind| kind.name() == name.trim_end_matches("_pos"))?;
        Some(Self {
            city,
            kind,
            town: parts.next().unwrap_or_default().into(),
            has_positions: name.ends_with("_pos"),
        })
    }
}

impl std::fmt::Display for AbrTableId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let suffix = if self.has_positions { "_pos" } else { "" };
        let slash = if self.town.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{suffix}{slash}{}", self.city, self.kind.name(), self.town)
    }
}

/// The text of a stored table. Cells are separated by tabs, and rows by line breaks.
#[derive(Clone, Copy, Default)]
pub struct AbrTable<'a> {
    /// The county, city and ward. A table of numbers adds the town's oaza, chome and koaza.
    pub header: &'a str,
    /// Each row is an ID followed by one of: a town's three name parts and postcode, the parts of a number,
    /// or the `x` and `y` of a position.
    pub rows: &'a str,
}

/// Returns the first `N` tab-separated cells of `line`, with empty strings for missing ones.
fn split_cells<const N: usize>(line: &str) -> [String; N] {
    let mut cells = line.split('\t');
    std::array::from_fn(|_| cells.next().unwrap_or_default().to_owned())
}

impl<'a> AbrTable<'a> {
    /// Iterates over the ID and the remaining cells of each row.
    fn rows(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.rows.lines().filter_map(|line| line.split_once('\t'))
    }

    fn parse_positions(self) -> FxHashMap<&'a str, Point> {
        self.rows().filter_map(|(id, cells)| Some((id, parse_point(cells)?))).collect()
    }

    /// Parses a table of kind `Prefecture` or `City`, with its companion table of `positions`.
    pub fn parse_city(self, code: Municipality, positions: Self) -> City {
        let [county, city, ward] = split_cells(self.header);
        City {
            code,
            county,
            city,
            ward,
            point: positions.rows().find_map(|(_, cells)| parse_point(cells)),
        }
    }

    /// Parses a table of towns. If the ABR lists a town twice, the first row is used.
    pub fn parse_towns(self, positions: Self) -> Vec<Town> {
        let positions = positions.parse_positions();
        let parse_town = |(id, row): (&str, &str)| {
            let [oaza, chome, koaza, postcode] = split_cells(row);
            Town {
                id: id.into(),
                parts: [oaza, chome, koaza],
                postcode,
                point: positions.get(id).copied(),
            }
        };
        let mut towns: Vec<_> = self.rows().map(parse_town).collect();
        towns.dedup_by(|next, first| next.id == first.id);
        towns
    }

    /// Returns the town that a table of numbers belongs to, with its name from the header and the ID `id`.
    pub fn parse_header_town(self, id: &str) -> Town {
        let [_, _, _, oaza, chome, koaza] = split_cells(self.header);
        Town { id: id.into(), parts: [oaza, chome, koaza], postcode: String::new(), point: None }
    }

    /// Parses a table of numbers, with its companion table of `positions`.
    pub fn parse_numbers(self, positions: Self) -> NumberIndex {
        let positions = positions.parse_positions();
        NumberIndex::new(
            self.rows()
                .map(|(id, row)| {
                    (numbers::format_number(row.split('\t')), positions.get(id).copied())
                })
                .collect(),
        )
    }
}
