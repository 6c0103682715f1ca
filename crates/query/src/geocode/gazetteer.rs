//! Looks up addresses in the published Address Base Registry, Japan's official address dataset. Only
//! the towns that an address names are loaded.

use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use quick_cache::sync::Cache;
use rustc_hash::FxHashMap;
use serde::Serialize;
use tochi_address::{
    AddressKey, CityIndex, MatchLevel, NumberIndex, NumberKind, ParseHints, ParsedAddress, Town,
    TownIndex,
};
use tochi_geo::Municipality;
use tochi_model::{Citation, RetrievalId};
use tochi_store::Tx;
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_128;

use crate::buildings::pages;
use crate::db;

/// The maximum number of characters in an address, which is enough to include a building's name.
pub const MAX_INPUT_LENGTH: usize = 500;
/// The cache of numbers is cleared when it exceeds this size, which is about ten million numbers.
const MAX_CACHED_BYTES: usize = 256 << 20;

/// The towns of one municipality.
struct IndexedTowns {
    index: Arc<TownIndex>,
    /// The retrieval that delivered each town, by town ID.
    retrieval_ids: FxHashMap<String, RetrievalId>,
}

// Indexing names takes far longer than reading them, so the indexes outlive a request. The key is the
// hash of the rows that were read, so an entry is never stale.
static CITY_INDEXES: LazyLock<Cache<u128, Arc<CityIndex>>> = LazyLock::new(|| Cache::new(64));
static TOWN_INDEXES: LazyLock<Cache<u128, Arc<IndexedTowns>>> = LazyLock::new(|| Cache::new(512));

/// Resolves addresses within one transaction, and caches what it has loaded.
pub struct Gazetteer<'a> {
    tx: &'a dyn Tx,
    cities: Arc<CityIndex>,
    /// The towns by municipality code.
    towns: FxHashMap<i64, Arc<IndexedTowns>>,
    /// The numbers of each `NumberKind`, by municipality code and town ID.
    numbers: FxHashMap<(i64, String), Rc<[NumberIndex; 3]>>,
    /// The size of `numbers`.
    cached_bytes: usize,
    /// The retrieval that delivered a town's numbers, by municipality code, town ID and number kind.
    /// The key of a municipality itself has an empty town ID and no kind.
    retrieval_ids: FxHashMap<(i64, String, Option<usize>), RetrievalId>,
    citations: FxHashMap<RetrievalId, Citation>,
}

/// The result of looking up one address, as `tochi address` prints it.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Answer)]
pub struct AddressLookup {
    pub input: String,
    /// The part of the address that is unambiguous.
    #[serde(flatten)]
    pub resolved: AddressMatch,
    /// The possible matches, if the address is ambiguous.
    pub candidates: Vec<AddressMatch>,
    /// Whether the input names its municipality.
    #[serde(skip)]
    pub has_city_name: bool,
    /// Whether the match agrees with the given postcode, or `None` if that could not be checked.
    #[serde(skip)]
    pub matches_postcode: Option<bool>,
}

/// An address in the Address Base Registry, down to the most specific level that matched.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[schema(as = Found)]
pub struct AddressMatch {
    pub prefecture: Option<&'static str>,
    pub city: Option<String>,
    pub town: Option<String>,
    pub number: Option<String>,
    /// The part of the input that follows the match.
    pub rest: String,
    #[schema(value_type = String)]
    pub level: MatchLevel,
    pub lat: Option<f64>,
    pub lon: Option<f64>,
    /// The level that the position belongs to, which may be coarser than `level`.
    #[schema(value_type = Option<String>)]
    pub position_level: Option<MatchLevel>,
    pub city_code: Option<String>,
    pub town_id: Option<String>,
    /// The URL of the file that has the address at its level.
    pub url: Option<String>,
    /// The SHA-256 of that file.
    pub payload: Option<String>,
}

impl AddressMatch {
    /// Returns whether the position is that of a house or a lot.
    pub fn is_exact(&self) -> bool {
        self.position_level >= Some(MatchLevel::Lot)
    }

    /// Returns the matched address in its official spelling.
    pub fn address(&self) -> String {
        [self.prefecture, self.city.as_deref(), self.town.as_deref(), self.number.as_deref()]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// Fails if `address` is longer than [`MAX_INPUT_LENGTH`].
pub fn validate_length(address: &str) -> Result<()> {
    ensure!(
        address.chars().nth(MAX_INPUT_LENGTH).is_none(),
        "an address can have at most {MAX_INPUT_LENGTH} characters"
    );
    Ok(())
}

impl<'a> Gazetteer<'a> {
    /// Loads the prefectures and municipalities. Towns and numbers are loaded on demand.
    pub fn open(tx: &'a dyn Tx) -> Result<Self> {
        let mut retrieval_ids = FxHashMap::default();
        let mut json_lines = String::new();
        db::addresses::for_each_city(tx, |row| {
            retrieval_ids.insert((row.code, String::new(), None), row.retrieval_id);
            json_lines.extend([row.json, "\n"]);
        })?;
        let cities = CITY_INDEXES.get_or_insert_with(&xxh3_128(json_lines.as_bytes()), || {
            let cities = json_lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
            anyhow::Ok(Arc::new(CityIndex::new(cities)))
        })?;
        Ok(Self {
            tx,
            cities,
            towns: FxHashMap::default(),
            numbers: FxHashMap::default(),
            cached_bytes: 0,
            retrieval_ids,
            citations: FxHashMap::default(),
        })
    }

    /// Returns whether no municipality is loaded.
    pub fn is_empty(&self) -> bool {
        self.cities.is_empty()
    }

    /// Returns the search key of a match that has a town. It omits the county (郡), because a building's
    /// address may omit it too.
    pub fn to_address_key(&self, address: &AddressMatch) -> Option<AddressKey> {
        let city = self.cities.get(address.city_code.as_ref()?.parse().ok()?)?;
        let parts = [
            &*city.city,
            &city.ward,
            address.town.as_ref()?,
            address.number.as_deref().unwrap_or_default(),
        ];
        Some(AddressKey::from_address(&parts.concat()))
    }

    /// Resolves the address `input` as far as the loaded data allows.
    pub fn look_up(&mut self, input: &str) -> Result<AddressLookup> {
        self.look_up_with_hints(input, ParseHints::default())
    }

    /// Like `look_up`, with what other columns of a spreadsheet say about the address.
    pub fn look_up_with_hints(
        &mut self,
        input: &str,
        hints: ParseHints<'_>,
    ) -> Result<AddressLookup> {
        validate_length(input)?;
        let ParsedAddress { resolved, candidates, has_city_name, matches_postcode } =
            tochi_address::parse_with_hints(input, hints, self)?;
        let candidates = candidates
            .into_iter()
            .map(|candidate| self.add_citation(candidate))
            .collect::<Result<_>>()?;
        let resolved = self.add_citation(resolved)?;
        Ok(AddressLookup {
            input: input.into(),
            resolved,
            candidates,
            has_city_name,
            matches_postcode,
        })
    }

    /// Converts a match of the parser into its public form, which cites the file that has the address.
    fn add_citation(&mut self, parsed: tochi_address::AddressMatch) -> Result<AddressMatch> {
        let citation = match self.find_retrieval_id(&parsed) {
            Some(retrieval_id) => self.load_citation(retrieval_id)?,
            None => None,
        };
        Ok(AddressMatch {
            prefecture: parsed.prefecture.map(Municipality::prefecture_name),
            city: parsed.city,
            town: parsed.town,
            number: parsed.number,
            rest: parsed.remainder,
            level: parsed.level,
            lat: parsed.point.map(|(point, _)| point.lat()),
            lon: parsed.point.map(|(point, _)| point.lon()),
            position_level: parsed.point.map(|(_, level)| level),
            city_code: parsed.city_code.map(|code| code.to_string()),
            town_id: parsed.town_id,
            url: citation.map(|citation| citation.get_published_url().to_string()),
            payload: citation.and_then(|citation| Some(citation.payloads.first()?.sha256.clone())),
        })
    }

    /// Returns the retrieval that delivered the most specific level of `parsed`.
    fn find_retrieval_id(&self, parsed: &tochi_address::AddressMatch) -> Option<RetrievalId> {
        let code = parsed.city_code.or(parsed.prefecture).map_or(0, Municipality::number);
        let find = |kind: Option<NumberKind>| {
            let town_id = parsed.town_id.clone().unwrap_or_default();
            self.retrieval_ids.get(&(code, town_id, kind.map(|kind| kind as usize))).copied()
        };
        match parsed.level {
            MatchLevel::House => find(Some(NumberKind::House)),
            MatchLevel::Lot => find(Some(NumberKind::Lot)),
            MatchLevel::Block => {
                find(Some(NumberKind::Block)).or_else(|| find(Some(NumberKind::House)))
            }
            _ => find(None).or_else(|| {
                self.towns.get(&code)?.retrieval_ids.get(parsed.town_id.as_ref()?).copied()
            }),
        }
    }

    fn load_citation(&mut self, retrieval_id: RetrievalId) -> Result<Option<&Citation>> {
        if !self.citations.contains_key(&retrieval_id) {
            self.citations.extend(pages::load_citations(self.tx, [retrieval_id].into())?);
        }
        Ok(self.citations.get(&retrieval_id))
    }
}

/// Returns the index of the towns in `json`, from the cache if possible.
fn index_towns(json: &str) -> Result<Arc<IndexedTowns>> {
    TOWN_INDEXES.get_or_insert_with(&xxh3_128(json.as_bytes()), || {
        let towns: Vec<(Town, RetrievalId)> = serde_json::from_str(json)?;
        let retrieval_ids =
            towns.iter().map(|(town, retrieval_id)| (town.id.clone(), *retrieval_id)).collect();
        let index = Arc::new(TownIndex::new(towns.into_iter().map(|(town, _)| town).collect()));
        Ok(Arc::new(IndexedTowns { index, retrieval_ids }))
    })
}

impl tochi_address::Gazetteer for Gazetteer<'_> {
    type Error = anyhow::Error;

    fn get_cities(&self) -> Arc<CityIndex> {
        Arc::clone(&self.cities)
    }

    fn load_towns(&mut self, city: Municipality) -> Result<Arc<TownIndex>> {
        let towns = match self.towns.entry(city.number()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match db::addresses::read_towns(self.tx, city, index_towns)? {
                Some(towns) => entry.insert(towns),
                None => entry.insert(index_towns("[]")?),
            },
        };
        Ok(Arc::clone(&towns.index))
    }

    fn find_cities_by_town_keys(&mut self, keys: &[String]) -> Result<Vec<Municipality>> {
        // PostgreSQL rejects a text that contains NUL.
        let keys: Vec<_> =
            keys.iter().map(String::as_str).filter(|key| !key.contains('\0')).collect();
        db::addresses::find_cities_by_town_keys(self.tx, &keys)
    }

    fn load_numbers(&mut self, city: Municipality, town_id: &str) -> Result<Rc<[NumberIndex; 3]>> {
        let key = (city.number(), town_id.to_owned());
        if let Some(cached) = self.numbers.get(&key) {
            return Ok(Rc::clone(cached));
        }
        if self.cached_bytes > MAX_CACHED_BYTES {
            self.numbers = FxHashMap::default();
            self.cached_bytes = 0;
        }
        let mut indexes = <[NumberIndex; 3]>::default();
        for row in db::addresses::list_numbers(self.tx, city, town_id)? {
            self.retrieval_ids
                .insert((city.number(), town_id.into(), Some(row.kind)), row.retrieval_id);
            self.cached_bytes += row.numbers.len();
            if let Some(index) = indexes.get_mut(row.kind) {
                *index = NumberIndex::from_stored(row.numbers);
            }
        }
        Ok(Rc::clone(self.numbers.entry(key).or_insert(Rc::new(indexes))))
    }
}
