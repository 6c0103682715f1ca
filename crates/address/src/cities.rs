//! An index of prefectures and municipalities by code and by name.

use serde::{Deserialize, Serialize};
use tochi_geo::{Municipality, Point};

use crate::normalize::NormalizedText;
use crate::trie::{Trie, tokenize};

/// A municipality, or a prefecture if the code ends in 000 and the names are empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct City {
    /// The JIS X 0402 code.
    pub code: Municipality,
    /// The name of the county (郡), or an empty string.
    pub county: String,
    /// The name of the city, town, village or special ward.
    pub city: String,
    /// The name of the ward of a designated city (政令指定都市), or an empty string.
    pub ward: String,
    /// The representative point.
    pub point: Option<Point>,
}

impl City {
    /// Returns the county, city and ward concatenated, as in an address.
    pub fn full_name(&self) -> String {
        [&*self.county, &self.city, &self.ward].concat()
    }
}

/// The prefectures and municipalities, searchable by code and by name.
pub struct CityIndex {
    pub(crate) cities: Vec<City>,
    /// Maps a name to the prefecture's number, from 1 to 47.
    prefecture_names: Trie,
    /// Maps a name to an index in `cities`.
    city_names: Trie,
    /// Maps the name of a designated city to the index of each of its wards.
    designated_city_names: Trie,
}

/// A municipality whose name occurs in a text.
#[derive(Clone, Copy)]
pub(crate) struct CityMatch {
    pub city_index: usize,
    /// The position in the text after the name.
    pub end: usize,
    /// Whether the text does not identify this entry exactly: it names only the ward's designated city, or
    /// no municipality at all.
    pub is_ward_missing: bool,
}

impl CityIndex {
    /// Builds the index. `cities` must be sorted by code.
    pub fn new(cities: Vec<City>) -> Self {
        let to_tokens = |name: &str| tokenize(&NormalizedText::new(name).folded);
        let mut prefecture_names = Trie::default();
        let mut city_names = Trie::default();
        let mut designated_city_names = Trie::default();
        for prefecture in Municipality::prefectures() {
            prefecture_names.insert(
                [&*to_tokens(prefecture.prefecture_name())],
                prefecture.prefecture_number(),
            );
        }
        for (index, City { county, city, ward, .. }) in cities.iter().enumerate() {
            let [county, city, ward] = [county, city, ward].map(|name| to_tokens(name));
            // An address may omit the county, or the designated city before a ward.
            city_names.insert([&*city, &ward], index);
            if !county.is_empty() {
                city_names.insert([&*county, &city], index);
            }
            if !ward.is_empty() {
                city_names.insert([&*ward], index);
                designated_city_names.insert([&*city], index);
            }
        }
        Self { cities, prefecture_names, city_names, designated_city_names }
    }

    /// Returns whether the index has no entries.
    pub fn is_empty(&self) -> bool {
        self.cities.is_empty()
    }

    /// Iterates over the codes in ascending order.
    pub fn codes(&self) -> impl Iterator<Item = Municipality> {
        self.cities.iter().map(|city| city.code)
    }

    /// Returns the entry with `code`.
    pub fn get(&self, code: Municipality) -> Option<&City> {
        self.find_index(code).map(|index| &self.cities[index])
    }

    pub(crate) fn find_index(&self, code: Municipality) -> Option<usize> {
        self.cities.binary_search_by_key(&code, |city| city.code).ok()
    }

    /// Returns the prefecture whose name is at `start`, and the position after the name.
    pub(crate) fn match_prefecture(
        &self,
        text: &NormalizedText,
        start: usize,
    ) -> Option<(Municipality, usize)> {
        let name_match = *self.prefecture_names.find_prefixes(text, start).first()?;
        Some((Municipality::prefectures().nth(name_match.name_index - 1)?, name_match.end))
    }

    /// Matches municipalities after a prefecture name without its 都, 府 or 県, as in 岩手花巻市.
    pub(crate) fn match_cities_after_prefecture_stem(
        &self,
        text: &NormalizedText,
        start: usize,
    ) -> Vec<CityMatch> {
        const MAX_STEM_CHARS: usize = 3;
        let get_stem = |prefecture: Municipality| {
            let name = prefecture.prefecture_name();
            name.strip_suffix(['都', '府', '県']).unwrap_or(name)
        };
        let prefix = text.plain[start..].iter().take(MAX_STEM_CHARS).collect::<String>();
        let Some(prefecture) =
            Municipality::prefectures().find(|&code| prefix.starts_with(get_stem(code)))
        else {
            return Vec::new();
        };
        self.match_cities(text, start + get_stem(prefecture).chars().count(), Some(prefecture))
    }

    /// Returns the municipalities whose name is at `start`, restricted to `prefecture` if it is given.
    pub(crate) fn match_cities(
        &self,
        text: &NormalizedText,
        start: usize,
        prefecture: Option<Municipality>,
    ) -> Vec<CityMatch> {
        let find_in = |trie: &Trie, is_ward_missing| -> Vec<_> {
            let matches = trie.find_prefixes(text, start).into_iter().map(|name_match| CityMatch {
                city_index: name_match.name_index,
                end: name_match.end,
                is_ward_missing,
            });
            matches
                .filter(|city| {
                    prefecture.is_none_or(|expected| {
                        expected == self.cities[city.city_index].code.prefecture()
                    })
                })
                .collect()
        };
        let mut cities = find_in(&self.city_names, false);
        // The Address Base Registry may list a designated city itself, but lists its towns under its wards.
        // So if the text names only the city, all of its wards match instead.
        let wards = find_in(&self.designated_city_names, true);
        cities.retain(|city| wards.iter().all(|ward| ward.end != city.end));
        if cities.is_empty() { wards } else { cities }
    }
}
