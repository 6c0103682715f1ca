//! Resolves a free-form address to a prefecture, municipality, town and number in the Address Base
//! Registry (ABR). The crate documentation explains the components of an address.

use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use tochi_geo::{Municipality, Point};

use crate::cities::{City, CityIndex, CityMatch};
use crate::normalize::{NormalizedText, is_dash};
use crate::number_index::NumberIndex;
use crate::numbers::{NumberKind, ParsedNumber};
use crate::postcode::parse_postcode_prefix;
use crate::towns::{Town, TownIndex, strip_aza_prefix};
use crate::trie::{self, NameMatch};

/// An upper bound on the length of the first part of a town name.
const MAX_TOWN_NAME_CHARS: usize = 20;
/// The number of leading postcode digits that identify a region of about a prefecture.
const POSTCODE_REGION_DIGITS: usize = 2;
/// The number of leading postcode digits that identify a delivery area.
const POSTCODE_AREA_DIGITS: usize = 3;
/// The maximum number of parts in a house number: the block, the house and a dwelling within it.
const MAX_HOUSE_NUMBER_PARTS: usize = 3;

/// A source of ABR data, which the parser loads on demand.
pub trait Gazetteer {
    /// The error of a failed load.
    type Error;

    /// Returns all prefectures and municipalities.
    fn get_cities(&self) -> Arc<CityIndex>;
    /// Returns the towns of `city`.
    fn load_towns(&mut self, city: Municipality) -> Result<Arc<TownIndex>, Self::Error>;
    /// Returns the municipalities that have a town whose [`Town::first_part_key`] is in `keys`.
    fn find_cities_by_town_keys(
        &mut self,
        keys: &[String],
    ) -> Result<Vec<Municipality>, Self::Error>;
    /// Returns the block, house and lot numbers of the town with the ID `town`, in that order.
    fn load_numbers(
        &mut self,
        city: Municipality,
        town: &str,
    ) -> Result<Rc<[NumberIndex; 3]>, Self::Error>;
}

/// The most specific component of an address that was found in the ABR.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MatchLevel {
    #[default]
    None,
    Prefecture,
    City,
    Town,
    Block,
    Lot,
    House,
}

impl MatchLevel {
    /// Returns the lowercase name, which is also the serialized form.
    pub fn name(self) -> &'static str {
        ["none", "prefecture", "city", "town", "block", "lot", "house"][self as usize]
    }
}

/// One interpretation of an address.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AddressMatch {
    /// The code of the prefecture.
    pub prefecture: Option<Municipality>,
    /// The full name of the municipality.
    pub city: Option<String>,
    /// The code of the municipality.
    pub city_code: Option<Municipality>,
    /// The name of the town.
    pub town: Option<String>,
    /// The ABR's ID of the town.
    pub town_id: Option<String>,
    /// The parts of the number joined by hyphens, whether or not the ABR lists it.
    pub number: Option<String>,
    /// The text after the last recognized component, such as a building name.
    pub remainder: String,
    /// The most specific component that was found.
    pub level: MatchLevel,
    /// The most precise position that the ABR has, and the level that it belongs to.
    pub point: Option<(Point, MatchLevel)>,
}

/// The result of [`parse`].
#[derive(Debug, Clone, PartialEq)]
pub struct ParsedAddress {
    /// The only match, or the components that all `candidates` have in common.
    pub resolved: AddressMatch,
    /// The possible matches of an ambiguous address. It is empty otherwise.
    pub candidates: Vec<AddressMatch>,
    /// Whether the text names the municipality. Otherwise it is inferred from the loaded towns.
    pub has_city_name: bool,
    /// Whether the first three digits of the postcode match the town's, if both are known.
    pub matches_postcode: Option<bool>,
}

/// Information about an address that is not part of its text.
#[derive(Debug, Clone, Copy, Default)]
pub struct ParseHints<'a> {
    /// A postcode of seven digits, or an empty string. A postcode in the text overrides it.
    pub postcode: &'a str,
    /// The kind of number, which overrides the kind that the notation implies.
    pub number_kind: Option<NumberKind>,
}

/// A town whose name occurs in the text.
struct TownCandidate {
    city_index: usize,
    towns: Arc<TownIndex>,
    name_match: NameMatch,
    /// The town's block, house and lot numbers.
    numbers: Rc<[NumberIndex; 3]>,
}

/// Resolves `input` against `gazetteer`. Only a failure of `gazetteer` is an error.
///
/// ```
/// use std::convert::Infallible;
/// use std::rc::Rc;
/// use std::sync::Arc;
///
/// use tochi_address::{City, CityIndex, Gazetteer, MatchLevel, NumberIndex, Town, TownIndex};
/// use tochi_geo::Municipality;
///
/// struct SingleTown;
///
/// impl Gazetteer for SingleTown {
///     type Error = Infallible;
///
///     fn get_cities(&self) -> Arc<CityIndex> {
///         Arc::new(CityIndex::new(vec![City {
///             code: "13105".parse().unwrap(),
///             county: String::new(),
///             city: "文京区".into(),
///             ward: String::new(),
///             point: None,
///         }]))
///     }
///     fn load_towns(&mut self, _: Municipality) -> Result<Arc<TownIndex>, Infallible> {
///         let parts = ["白山", "一丁目", ""].map(String::from);
///         let town = Town { id: "0001001".into(), parts, postcode: String::new(), point: None };
///         Ok(Arc::new(TownIndex::new(vec![town])))
///     }
///     fn find_cities_by_town_keys(&mut self, _: &[String]) -> Result<Vec<Municipality>, Infallible> {
///         Ok(Vec::new())
///     }
///     fn load_numbers(&mut self, _: Municipality, _: &str) -> Result<Rc<[NumberIndex; 3]>, Infallible> {
///         Ok(Rc::default())
///     }
/// }
///
/// let address = tochi_address::parse("東京都文京区白山1-2-3", &mut SingleTown).unwrap().resolved;
/// assert_eq!(address.town.as_deref(), Some("白山一丁目"));
/// assert_eq!(address.number.as_deref(), Some("2-3"));
/// assert_eq!(address.level, MatchLevel::Town);
/// ```
pub fn parse<G: Gazetteer>(input: &str, gazetteer: &mut G) -> Result<ParsedAddress, G::Error> {
    parse_with_hints(input, ParseHints::default(), gazetteer)
}

/// Works like [`parse`], and uses `hints` to resolve ambiguity.
pub fn parse_with_hints<G: Gazetteer>(
    input: &str,
    hints: ParseHints<'_>,
    gazetteer: &mut G,
) -> Result<ParsedAddress, G::Error> {
    let text = NormalizedText::new(input);
    let cities = gazetteer.get_cities();
    let (start, mut postcode) = parse_postcode_prefix(&text);
    if postcode.is_empty() {
        postcode = hints.postcode.into();
    }
    let (prefecture, start) = match cities.match_prefecture(&text, start) {
        Some((prefecture, end)) => (Some(prefecture), end),
        None => (None, start),
    };
    let mut city_matches = cities.match_cities(&text, start, prefecture);
    if city_matches.is_empty() && prefecture.is_none() {
        city_matches = cities.match_cities_after_prefecture_stem(&text, start);
    }
    let has_city_name = !city_matches.is_empty();
    if !has_city_name {
        city_matches = infer_cities_from_town(&text, start, prefecture, gazetteer)?;
    }

    let mut town_candidates = Vec::new();
    for &CityMatch { city_index, end, .. } in &city_matches {
        let code = cities.cities[city_index].code;
        // Addresses in Kyoto may name streets before the town.
        let has_streets = cities.cities[city_index].city == "京都市";
        let towns = gazetteer.load_towns(code)?;
        for name_match in towns.match_towns(&text, end, has_city_name, has_streets) {
            let numbers = gazetteer.load_numbers(code, &towns.towns[name_match.name_index].id)?;
            town_candidates.push(TownCandidate {
                city_index,
                towns: Arc::clone(&towns),
                name_match,
                numbers,
            });
        }
    }
    // Without a city name, a postcode of another region indicates a town of the same name that is not loaded.
    town_candidates.retain(|candidate| {
        has_city_name
            || compare_prefixes(&candidate.town().postcode, &postcode, POSTCODE_REGION_DIGITS)
                != Some(false)
    });
    // Prefer the longest town name, and then the town with exactly this postcode.
    retain_highest_ranked(&mut town_candidates, |candidate| candidate.name_match.explicit_end);
    retain_highest_ranked(&mut town_candidates, |candidate| {
        candidate.town().postcode == postcode && !postcode.is_empty()
    });

    let mut matches = select_plausible_matches(&town_candidates, &cities, &text, hints.number_kind);
    if matches.len() == 1 {
        let (candidate, address) = matches.remove(0);
        // A large building or company has its own postcode, with the same first three digits.
        let matches_postcode =
            compare_prefixes(&candidate.town().postcode, &postcode, POSTCODE_AREA_DIGITS);
        return Ok(ParsedAddress {
            resolved: address,
            candidates: Vec::new(),
            has_city_name,
            matches_postcode,
        });
    }
    // There is no match or several, so resolve only the components that are unambiguous.
    let has_town = |city: &CityMatch| {
        matches.iter().any(|(candidate, _)| candidate.city_index == city.city_index)
    };
    city_matches.retain(|city| has_city_name || has_town(city));
    retain_highest_ranked(&mut city_matches, |city| (has_town(city), city.end));
    let mut candidates: Vec<_> = matches.iter().map(|(_, address)| address.clone()).collect();
    let address = match (matches.as_slice(), city_matches.as_slice()) {
        // All matches are in one town, and differ only in whether the number is a house or a lot.
        ([(candidate, first), others @ ..], _)
            if others.iter().all(|(other, _)| std::ptr::eq(*other, *candidate)) =>
        {
            AddressMatch {
                level: MatchLevel::Town,
                point: candidate.to_address_match(&cities).point,
                ..first.clone()
            }
        }
        // The municipality is unambiguous.
        (_, [only]) if !only.is_ward_missing || !candidates.is_empty() => AddressMatch {
            remainder: format_remainder(&text, only.end),
            ..build_city_match(&cities, &cities.cities[only.city_index])
        },
        _ => resolve_above_city(&cities, &text, start, prefecture, &city_matches, &mut candidates),
    };
    Ok(ParsedAddress { resolved: address, candidates, has_city_name, matches_postcode: None })
}

/// Returns whether two postcodes share their first `length` digits, or `None` if either is shorter.
fn compare_prefixes(first: &str, second: &str, length: usize) -> Option<bool> {
    Some(first.get(..length)? == second.get(..length)?)
}

/// Matches the numbers after each town, and removes the matches that the ABR or the notation rules out.
fn select_plausible_matches<'a>(
    town_candidates: &'a [TownCandidate],
    cities: &CityIndex,
    text: &NormalizedText,
    number_kind: Option<NumberKind>,
) -> Vec<(&'a TownCandidate, AddressMatch)> {
    let matches = town_candidates.iter().flat_map(|candidate| {
        match_numbers(
            &candidate.to_address_match(cities),
            text,
            candidate.name_match.end,
            number_kind,
            &candidate.numbers,
        )
        .into_iter()
        .map(move |address| (candidate, address))
    });
    let mut matches: Vec<_> = matches.collect();
    if matches.len() < 2 {
        return matches;
    }
    // A number that the ABR lists has the level `Lot` or `House`.
    let is_listed = |address: &AddressMatch| address.level > MatchLevel::Block;
    // Three parts are far more often a chome, block and house than an unlisted lot. So an unlisted number
    // of three parts is retained only after the longest town name in its municipality.
    let has_three_parts = |address: &AddressMatch| {
        address.number.iter().any(|number| number.matches('-').count() > 1)
    };
    let find_max_end = |city_index| {
        town_candidates
            .iter()
            .filter(|other| other.city_index == city_index)
            .map(|other| other.name_match.end)
            .max()
    };
    matches.retain(|(candidate, address)| {
        is_listed(address)
            || !has_three_parts(address)
            || Some(candidate.name_match.end) == find_max_end(candidate.city_index)
    });
    // Retain the towns whose numbers are not loaded, since they may have this number too.
    if matches.iter().any(|(_, address)| is_listed(address)) {
        matches.retain(|(candidate, address)| {
            is_listed(address) || candidate.numbers.iter().all(NumberIndex::is_empty)
        });
    }
    // Among towns of one city that differ only in spelling, prefer the exact spelling.
    let is_same_name = matches.iter().all(|(candidate, _)| {
        let (first, _) = matches[0];
        candidate.city_index == first.city_index && candidate.name_match.end == first.name_match.end
    });
    if is_same_name {
        let input = String::from_iter(&text.plain);
        retain_highest_ranked(&mut matches, |(candidate, _)| {
            measure_exact_match(candidate.town(), &input)
        });
    }
    matches.dedup_by(|a, b| a.1 == b.1);
    matches
}

impl TownCandidate {
    fn town(&self) -> &Town {
        &self.towns.towns[self.name_match.name_index]
    }

    fn to_address_match(&self, cities: &CityIndex) -> AddressMatch {
        let town = self.town();
        let city = build_city_match(cities, &cities.cities[self.city_index]);
        let point = town.point.map(|point| (point, MatchLevel::Town)).or(city.point);
        AddressMatch {
            town: Some(town.name()),
            town_id: Some(town.id.clone()),
            level: MatchLevel::Town,
            point,
            ..city
        }
    }
}

/// Returns the byte length of the town's oaza and koaza if `input` contains both exactly.
fn measure_exact_match(town: &Town, input: &str) -> Option<usize> {
    let [oaza, _, koaza] = &town.parts;
    let parts = [oaza, koaza].map(|part| String::from_iter(NormalizedText::new(part).plain));
    parts.iter().all(|part| input.contains(part)).then_some(parts[0].len() + parts[1].len())
}

/// Retains only the `items` that have the maximum `rank`.
fn retain_highest_ranked<T, K: Ord>(items: &mut Vec<T>, rank: impl Fn(&T) -> K) {
    if items.len() > 1 {
        let best = items.iter().map(&rank).max();
        items.retain(|item| Some(rank(item)) == best);
    }
}

/// Returns the municipalities that have a town whose name may start at `start`.
fn infer_cities_from_town<G: Gazetteer>(
    text: &NormalizedText,
    start: usize,
    prefecture: Option<Municipality>,
    gazetteer: &mut G,
) -> Result<Vec<CityMatch>, G::Error> {
    let space_count =
        text.folded[start..].iter().take_while(|&&character| character == ' ').count();
    let name = strip_aza_prefix(&text.folded[start + space_count..]);
    // The end of the town name is unknown, so look up each prefix of the text.
    let mut keys: Vec<_> = (1..=name.len().min(MAX_TOWN_NAME_CHARS))
        .map(|length| trie::format_tokens(&trie::tokenize(&name[..length])))
        .collect();
    // 南12西12 and 中の島2-2 omit the unit 条, so add it to the longest key that ends in a short number.
    if let Some(index) = keys.iter().rposition(|key| {
        key.ends_with(|last: char| last.is_ascii_digit())
            && key.matches(char::is_numeric).count() <= 2
    }) {
        let with_unit = format!("{}条", keys[index]);
        keys.extend(
            ["", "東", "西", "南", "北"].map(|direction| format!("{with_unit}{direction}")),
        );
    }
    let cities = gazetteer.get_cities();
    let codes = gazetteer.find_cities_by_town_keys(&keys)?;
    Ok(codes
        .into_iter()
        .filter(|code| prefecture.is_none_or(|expected| expected == code.prefecture()))
        .filter_map(|code| {
            Some(CityMatch {
                city_index: cities.find_index(code)?,
                end: start,
                is_ward_missing: true,
            })
        })
        .collect())
}

fn build_prefecture_match(cities: &CityIndex, prefecture: Municipality) -> AddressMatch {
    let point =
        cities.get(prefecture).and_then(|entry| Some((entry.point?, MatchLevel::Prefecture)));
    AddressMatch {
        prefecture: Some(prefecture),
        level: MatchLevel::Prefecture,
        point,
        ..AddressMatch::default()
    }
}

fn build_city_match(cities: &CityIndex, city: &City) -> AddressMatch {
    let prefecture_match = build_prefecture_match(cities, city.code.prefecture());
    let point = city.point.map(|point| (point, MatchLevel::City)).or(prefecture_match.point);
    AddressMatch {
        city: Some(city.full_name()),
        city_code: Some(city.code),
        level: MatchLevel::City,
        point,
        ..prefecture_match
    }
}

/// Returns the prefecture-level result for a text that matches no municipality or several. If there
/// are no `candidates` yet, the matched municipalities become the candidates.
fn resolve_above_city(
    cities: &CityIndex,
    text: &NormalizedText,
    start: usize,
    prefecture: Option<Municipality>,
    city_matches: &[CityMatch],
    candidates: &mut Vec<AddressMatch>,
) -> AddressMatch {
    if candidates.is_empty() {
        candidates.extend(city_matches.iter().map(|city| AddressMatch {
            remainder: format_remainder(text, city.end),
            ..build_city_match(cities, &cities.cities[city.city_index])
        }));
    }
    let common_prefecture = candidates
        .first()
        .and_then(|first| first.prefecture)
        .filter(|&code| candidates.iter().all(|other| other.prefecture == Some(code)));
    let address = prefecture
        .or(common_prefecture)
        .map(|prefecture| build_prefecture_match(cities, prefecture));
    AddressMatch { remainder: format_remainder(text, start), ..address.unwrap_or_default() }
}

/// Returns the house and the lot that the number at `start` can denote. If the ABR lists neither,
/// returns one match at block or town level.
fn match_numbers(
    town: &AddressMatch,
    text: &NormalizedText,
    start: usize,
    number_kind: Option<NumberKind>,
    [blocks, houses, lots]: &[NumberIndex; 3],
) -> Vec<AddressMatch> {
    let parsed = ParsedNumber::parse(text, start);
    let Some((full_number, end)) = parsed.get_prefix(parsed.part_ends.len()) else {
        return vec![AddressMatch { remainder: format_remainder(text, start), ..town.clone() }];
    };
    let build_match = |(number, end): (&str, usize), level, point: Option<Point>| AddressMatch {
        number: Some(number.into()),
        remainder: format_remainder(text, end),
        level,
        point: point.map(|point| (point, level)).or(town.point),
        ..town.clone()
    };
    // A part after a house number is a room, but a part after a lot number makes it a different lot.
    let mut prefixes = (2..=parsed.part_ends.len().min(MAX_HOUSE_NUMBER_PARTS))
        .rev()
        .filter_map(|count| parsed.get_prefix(count));
    let house = prefixes
        .find_map(|prefix| Some(build_match(prefix, MatchLevel::House, houses.get(prefix.0)?)));
    let lot =
        lots.get(full_number).map(|point| build_match((full_number, end), MatchLevel::Lot, point));
    let number_kind = number_kind.or(parsed.kind);
    if number_kind == Some(NumberKind::Lot) {
        return vec![
            lot.unwrap_or_else(|| build_match((full_number, end), MatchLevel::Town, None)),
        ];
    }
    let lot = lot.filter(|_| number_kind != Some(NumberKind::House));
    match (house, lot) {
        (Some(house), _) if parsed.ends_like_house => vec![house],
        (None, None) => {
            let block = parsed.get_prefix(1).map_or(full_number, |(block, _)| block);
            // A block that is not listed still exists, without a position, if one of its houses is listed.
            let block_entry = blocks.get(block).or(houses.has_block(block).then_some(None));
            vec![build_match(
                (full_number, end),
                if block_entry.is_some() { MatchLevel::Block } else { MatchLevel::Town },
                block_entry.flatten(),
            )]
        }
        (house, lot) => house.into_iter().chain(lot).collect(),
    }
}

/// Returns the normalized text from `start` on, with each dash after a digit as a hyphen.
fn format_remainder(text: &NormalizedText, start: usize) -> String {
    let rest = &text.plain[start..];
    let follows_digit =
        |index: usize| text.plain[..start + index].last().is_some_and(char::is_ascii_digit);
    let plain = rest.iter().enumerate().map(|(index, &character)| {
        if is_dash(character) && follows_digit(index) { '-' } else { character }
    });
    plain.collect::<String>().trim_start_matches([' ', '-']).trim_end().to_owned()
}
