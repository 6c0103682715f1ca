//! Detects which columns of a user's spreadsheet locate a property.

use anyhow::{Result, bail};
use tochi_address::{NumberKind, build_name_key};
use tochi_formats::table::csv::mentions_tokyo_datum;
use tochi_formats::table::datum::{find_datum_column, parse_heading_datum};
use tochi_geo::Datum;
use unicode_normalization::UnicodeNormalization;

/// The score of a header row whose columns are recognized, but ambiguous.
const INVALID_HEADER_SCORE: usize = 2;

/// What a column contributes to a query.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ColumnRole {
    Id,
    /// A 不動産ID, which counts if the row has no valid `Id`.
    RealEstateId,
    Lat,
    Lon,
    /// Both coordinates in one column.
    Position,
    Postcode,
    Prefecture,
    City,
    Ward,
    Address,
    /// A residential address (住居表示), which takes precedence over `Address` unless it is blank.
    House,
    /// A column that the user has named with `--address`.
    Part,
    /// The numbered subdivision of a town (丁目).
    Chome,
    /// A block or lot number (番地).
    Number,
    /// The house or branch number that follows `Number` (号, 枝番).
    Branch,
    /// A lot's number, or a whole address that ends in one.
    Lot,
    Name,
}

/// The headings that are recognized for each role. An earlier heading takes precedence over a later one.
const HEADINGS_BY_ROLE: [(ColumnRole, &[&str]); 17] = [
    (ColumnRole::Id, &["asset_id", "資産ID", "アセットID", "tochi_id"]),
    (ColumnRole::RealEstateId, &["real_estate_id", "不動産ID"]),
    (ColumnRole::Lat, &["latitude", "lat", "緯度"]),
    (ColumnRole::Lon, &["longitude", "lon", "lng", "long", "経度"]),
    (ColumnRole::Position, &["coordinates", "latlon", "latlng", "緯度経度", "座標"]),
    (ColumnRole::Postcode, &["郵便番号", "postcode", "postal_code", "zip", "zip_code"]),
    (ColumnRole::Prefecture, &["prefecture", "都道府県", "都道府県名"]),
    (
        ColumnRole::City,
        &[
            "municipality",
            "city",
            "市区町村",
            "市区町村名",
            "市町村",
            "市町村名",
            "区市町村",
            "区市町村名",
            "市区",
            "市",
        ],
    ),
    (ColumnRole::Ward, &["ward", "区", "区名", "行政区"]),
    (
        ColumnRole::Address,
        &[
            "物件所在地",
            "物件住所",
            "property_address",
            "address",
            "住所",
            "所在地",
            "所在",
            "street_address",
            "full_address",
            "住所1",
            "address1",
            "町名",
            "町字",
            "location",
        ],
    ),
    (ColumnRole::House, &["住居表示"]),
    (ColumnRole::Part, &[]),
    (ColumnRole::Chome, &["丁目"]),
    (ColumnRole::Number, &["住所2", "address2", "番地", "番"]),
    (ColumnRole::Branch, &["号", "枝番"]),
    (ColumnRole::Lot, &["地番", "所在地番", "所在及び地番", "lot_number"]),
    (
        ColumnRole::Name,
        &[
            "building_name",
            "建物名",
            "建物名称",
            "ビル名",
            "マンション名",
            "property_name",
            "物件名",
            "物件名称",
            "施設名",
            "name",
            "名称",
            "building",
            "property",
        ],
    ),
];

/// The headings that the user has named, which replace the detected columns of the same roles.
#[derive(Default)]
pub struct ColumnOverrides {
    pub id: Option<String>,
    /// The columns that are concatenated, in this order, to form the address.
    pub address: Vec<String>,
    pub name: Option<String>,
}

/// The columns of a spreadsheet that locate its rows.
pub struct InputColumns {
    /// Each role with the index of its column, in the order of [`HEADINGS_BY_ROLE`].
    pub(super) roles: Vec<(ColumnRole, usize)>,
    /// For each column of the spreadsheet, the kind of number that its heading names.
    pub(super) number_kinds: Vec<Option<NumberKind>>,
    /// The datum that the headings of the coordinates name.
    pub(super) heading_datum: Option<Datum>,
    /// The index of the column that states the datum of each row.
    pub(super) datum_index: Option<usize>,
}

/// Returns the kind of number that `heading` names, as `所在地（地番）` does. A column of 住居表示
/// names none, since it has the lot where a town has no house numbers.
fn parse_number_kind(heading: &str) -> Option<NumberKind> {
    let is_lot =
        heading.contains("地番") || normalize_heading(heading) == normalize_heading("lot_number");
    (is_lot && !heading.contains("住居表示")).then_some(NumberKind::Lot)
}

/// Returns the form in which headings are compared. A suffix in parentheses is ignored, so
/// `所在地（住居表示）` equals `所在地`.
fn normalize_heading(heading: &str) -> String {
    build_name_key(
        &heading
            .split(['(', '（'])
            .next()
            .unwrap_or_default()
            .replace('_', "")
            .replace('〒', "郵便番号"),
    )
}

/// Returns whether the heading of a coordinate column names the obsolete Tokyo datum. In such a heading,
/// the word `Tokyo` alone is enough.
fn is_tokyo_datum_heading(heading: &str) -> bool {
    mentions_tokyo_datum(heading)
        || heading.nfkc().collect::<String>().to_lowercase().contains("tokyo")
}

impl ColumnOverrides {
    /// Scores a candidate header row by the number of input columns that `headings` would give.
    pub fn count_input_columns(&self, headings: &[impl AsRef<str>]) -> usize {
        // An error means that the row has recognized headings. It is reported once the header is chosen.
        self.detect_columns(headings).map_or(INVALID_HEADER_SCORE, |columns| {
            columns.map_or(0, |columns| columns.roles.len())
        })
    }

    /// Assigns roles to `headings`. Returns `None` if no column can locate a row, and fails if the choice
    /// is ambiguous, or only some of the coordinates are headed as in the Tokyo datum.
    pub fn detect_columns(&self, headings: &[impl AsRef<str>]) -> Result<Option<InputColumns>> {
        let headings: Vec<_> = headings.iter().map(AsRef::as_ref).collect();
        let keys: Vec<_> = headings.iter().map(|heading| normalize_heading(heading)).collect();
        let mut columns = Vec::new();
        for (role, names) in HEADINGS_BY_ROLE {
            let overrides = match role {
                ColumnRole::Id => self.id.as_slice(),
                ColumnRole::Name => self.name.as_slice(),
                ColumnRole::Part => &self.address,
                ColumnRole::RealEstateId
                | ColumnRole::Lat
                | ColumnRole::Lon
                | ColumnRole::Position
                | ColumnRole::Postcode => &[],
                // `--address` replaces all detected address columns.
                _ if self.address.is_empty() => &[],
                _ => continue,
            };
            for name in overrides {
                let Some(index) = headings
                    .iter()
                    .position(|heading| build_name_key(heading) == build_name_key(name))
                else {
                    return Ok(None);
                };
                columns.push((role, index));
            }
            let find_indexes = |name: &&str| {
                (0..keys.len())
                    .filter(|&index| keys[index] == normalize_heading(name))
                    .collect::<Vec<_>>()
            };
            let mut indexes = names
                .iter()
                .map(find_indexes)
                .find(|indexes| overrides.is_empty() && !indexes.is_empty())
                .unwrap_or_default();
            // If there is also a column 所在地, then 住所 is just as likely to be the owner's address.
            if role == ColumnRole::Address
                && indexes == find_indexes(&"住所")
                && !indexes.is_empty()
            {
                indexes.extend(find_indexes(&"所在地"));
            }
            // These roles only verify the address, so they are dropped if a second one may be the owner's.
            // A second real estate ID may be that of the land.
            if matches!(role, ColumnRole::Postcode | ColumnRole::Ward | ColumnRole::RealEstateId)
                && indexes.len() > 1
            {
                continue;
            }
            if let [first, second, ..] = indexes[..] {
                bail!(
                    "the columns {} and {} could be the same thing; rename one, or choose with --address or --name",
                    headings[first],
                    headings[second]
                );
            }
            columns.extend(indexes.first().map(|&index| (role, index)));
        }
        let coordinate_headings: Vec<_> = columns
            .iter()
            .filter(|(role, _)| {
                matches!(role, ColumnRole::Lat | ColumnRole::Lon | ColumnRole::Position)
            })
            .map(|&(_, index)| headings[index])
            .collect();
        let heading_datum = parse_heading_datum(coordinate_headings.iter().copied());
        if heading_datum.is_none()
            && let Some(heading) =
                coordinate_headings.iter().find(|heading| is_tokyo_datum_heading(heading))
        {
            bail!(
                "the column {heading} may be in the Tokyo datum, some 450 m off; end the heading of each coordinate in (日本測地系) or (世界測地系)"
            );
        }
        let has_role = |expected| columns.iter().any(|&(role, _)| role == expected);
        let can_locate = [
            ColumnRole::Id,
            ColumnRole::RealEstateId,
            ColumnRole::Position,
            ColumnRole::Address,
            ColumnRole::House,
            ColumnRole::Part,
            ColumnRole::Lot,
            ColumnRole::Name,
        ]
        .into_iter()
        .any(has_role)
            || has_role(ColumnRole::Lat) && has_role(ColumnRole::Lon);
        let number_kinds = headings.iter().map(|heading| parse_number_kind(heading)).collect();
        let datum_index = find_datum_column(&headings);
        Ok(can_locate.then_some(InputColumns {
            roles: columns,
            number_kinds,
            heading_datum,
            datum_index,
        }))
    }
}

impl InputColumns {
    /// Returns the indexes of the columns that have a role.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.roles.iter().map(|&(_, index)| index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_needs_a_column_that_locates_its_rows() {
        let overrides = ColumnOverrides::default();
        let columns = overrides.detect_columns(&["price", "address"]).unwrap().unwrap();
        assert_eq!(columns.indexes().collect::<Vec<_>>(), [1]);
        assert!(overrides.detect_columns(&["price", "lat"]).unwrap().is_none());
        assert!(overrides.detect_columns(&["住所", "所在地"]).is_err());
    }
}
