//! Buildings on Wikidata, from the responses to a paginated SPARQL query.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, Municipality, Point};
use tochi_model::{
    Check, Confidence, Diagnostics, Field, Instant, Method, Record, SkipReason, Source, Value,
};

use super::commons;
use crate::http::{
    Client, DownloadSpec, FetchSettings, Probe, Request, RequestPolicy, encode_query,
};
use crate::parse::{AddedCodes, Document, ParseResult, parse_number, read_json};
use crate::probes;
use crate::source::{
    DownloadPlan, FileProbe, FollowUp, FollowUpState, PlanContext, RegistrySource, SourceUpdate,
    SourceWatch, UpdateState, check_files,
};

/// The number of items in a page. Pages are not cut by rows, since a property with several values
/// multiplies the rows of its item. Each page searches the box again, so pages are large.
const PAGE_SIZE: usize = 1000;
const ENTITY_PREFIX: &str = "http://www.wikidata.org/entity/";
const PREFIX_DECLARATIONS: &str = "PREFIX wd: <http://www.wikidata.org/entity/>
PREFIX wdt: <http://www.wikidata.org/prop/direct/> PREFIX p: <http://www.wikidata.org/prop/>
PREFIX psv: <http://www.wikidata.org/prop/statement/value/> PREFIX wikibase: <http://wikiba.se/ontology#>
PREFIX rdfs: <http://www.w3.org/2000/01/rdf-schema#> PREFIX geof: <http://www.opengis.net/def/function/geosparql/>
";
/// The items for metre, foot, centimetre and kilometre, each with its length in metres.
const LENGTH_UNITS_M: [(&str, f64); 4] =
    [("Q11573", 1.0), ("Q3710", 0.3048), ("Q174728", 0.01), ("Q828224", 1000.0)];
/// The lowest precision at which a date is a year, and not a decade or a century.
const YEAR_PRECISION: u8 = 9;

/// The engine that a query is written for. The two have no spatial search in common.
#[derive(Clone, Copy)]
enum Engine {
    /// The query service until 2027.
    Blazegraph,
    /// Its successor.
    QLever,
}

pub struct Wikidata;

impl RegistrySource for Wikidata {
    fn source(&self) -> Source {
        Source::Wikidata
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        let file = document.main_file();
        let items = read_items(file)?;
        let mut result = ParseResult { rows_read: items.len(), ..ParseResult::default() };
        for (item, rows) in &items {
            result.records.extend(build_record(item, rows, &mut result.diagnostics));
        }
        // The query selects items by position, so this means that positions are written differently.
        if result.records.is_empty()
            && let Some((item, rows)) = items.first_key_value()
        {
            let place = rows.iter().find_map(|row| row.get("place")).unwrap_or_default();
            let cause = format!(
                "none of the {} items has a position in Japan: {item} has {place:?}, expected Point(longitude latitude)",
                items.len()
            );
            bail!(file.error(cause).with_check(Check::Column));
        }
        result.row_count = result.records.len();
        Ok(result)
    }

    fn reader_version(&self) -> u32 {
        2
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        Ok(probe.accept_if(probe.has_json_keys(&["vars", "item", "place"])?))
    }

    fn plan_requests(&self, context: &PlanContext<'_>, plan: &mut DownloadPlan) -> Result<()> {
        for (area, bounds) in context.list_bounding_boxes() {
            plan.add_area_query(area, plan_page(Engine::Blazegraph, bounds, ""));
        }
        Ok(())
    }

    fn plan_probes(&self, _: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        let spec = plan_page(Engine::Blazegraph, probes::get_sample_bounds(), "");
        Ok(vec![probes::expect_records("Wikidata", &Self, [spec])])
    }

    fn request_policy<'a>(&self, settings: &'a FetchSettings) -> RequestPolicy<'a> {
        RequestPolicy {
            accept: Some("application/sparql-results+json"),
            ..RequestPolicy::for_wikimedia(settings)
        }
    }

    /// The query service allows each client one query at a time.
    fn downloads_serially(&self) -> bool {
        true
    }

    /// Requests the next page after a full one, and the photo of each item.
    fn plan_follow_up(
        &self,
        spec: &DownloadSpec,
        response: &FileEntry,
        state: &mut FollowUpState,
    ) -> Result<FollowUp> {
        let Some(bounds) = spec.bounds else { return Ok(FollowUp::default()) };
        let items = read_items(response)?;
        let titles: BTreeSet<_> = items.values().filter_map(|rows| get_image_title(rows)).collect();
        let new_titles: Vec<_> = titles
            .iter()
            .map(String::as_str)
            .filter(|&title| !state.new_units.contains_key(title))
            .collect();
        state.new_units.extend(commons::plan_metadata(&new_titles));
        // An overloaded service can return an empty page although there are more items.
        let mut follow_up =
            FollowUp { are_earlier_pages_partial: items.is_empty(), ..FollowUp::default() };
        if items.len() >= parse_page_size(&spec.request).unwrap_or(PAGE_SIZE)
            && let Some(last_item) = items.into_keys().next_back()
        {
            ensure!(
                last_item > state.cursor,
                response.error("the service gives the same page again")
            );
            let is_blazegraph = spec.request.path.contains("wikibase%3Abox");
            let engine = if is_blazegraph { Engine::Blazegraph } else { Engine::QLever };
            follow_up.next_page = Some(plan_page(engine, bounds, &last_item));
            state.cursor = last_item;
        }
        Ok(follow_up)
    }

    /// Offers the current query for each watched box, since a watch can have that of an earlier version.
    fn check_updates(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        watches: Vec<(SourceWatch, Instant)>,
    ) -> Result<Vec<SourceUpdate>> {
        let mut latest_by_query = BTreeMap::new();
        for (watch, saved_at) in watches {
            let SourceWatch::Files(mut batch) = watch else { continue };
            let Some(bounds) = batch.specs.first().and_then(|spec| spec.bounds) else { continue };
            let spec = plan_page(Engine::Blazegraph, bounds, "");
            let query = spec.request.path.clone();
            batch.specs = vec![spec];
            latest_by_query.insert(query, (SourceWatch::Files(batch), saved_at));
        }
        let watches = latest_by_query.into_values().collect();
        check_files(self.source(), self.refresh_interval_days(), client, state, watches)
    }

    fn record_noun(&self) -> &'static str {
        "item"
    }
}

/// Returns the download of the page of items in `bounds` that follows the item `after`, or of the first
/// page if `after` is empty. The query for Blazegraph has that for `QLever` as its fallback.
fn plan_page(engine: Engine, bounds: Bounds, after: &str) -> DownloadSpec {
    let query = encode_query(&[("query", &build_sparql_query(engine, bounds, after))]);
    DownloadSpec {
        bounds: Some(bounds),
        is_complete: true,
        fallback: match engine {
            Engine::Blazegraph => Some(plan_page(Engine::QLever, bounds, after).into()),
            Engine::QLever => None,
        },
        ..Request::new(Source::Wikidata, "wikidata_url", query, "wikidata.json").into()
    }
}

/// Returns the `LIMIT` in the query of `request`, which an earlier version may have enqueued.
fn parse_page_size(request: &Request) -> Option<usize> {
    request.path.split_once("+LIMIT+")?.1.split('+').next()?.parse().ok()
}

/// Selects the buildings in `bounds` that are not demolished, with their best-ranked statements.
///
/// Blazegraph starts from its spatial index. Its named subquery (`WITH`) is a syntax error to any other
/// engine, which therefore answers 400. Without that, one that knows the prefixes would read the hint as a
/// triple, and find no item. `QLever` stores each point in its ID, and so filters all of them quickly.
fn build_sparql_query(engine: Engine, bounds: Bounds, after: &str) -> String {
    let [west, south, east, north] = bounds.to_degrees();
    let select_items = |pattern: String| {
        format!(
            r#"{{ SELECT DISTINCT ?item WHERE {{
{pattern}
FILTER NOT EXISTS {{ ?item wdt:P576 [] }} FILTER(STR(?item) > "{ENTITY_PREFIX}{after}")
}} ORDER BY STR(?item) LIMIT {PAGE_SIZE} }}"#
        )
    };
    // Wikidata's build of Blazegraph predefines the prefixes.
    let (prefixes, clause_start) = match engine {
        Engine::Blazegraph => {
            let items = select_items(format!(
                r#"SERVICE wikibase:box {{ ?item wdt:P625 ?at.
bd:serviceParam wikibase:cornerSouthWest "Point({west} {south})"^^geo:wktLiteral; wikibase:cornerNorthEast "Point({east} {north})"^^geo:wktLiteral. }}
?item wdt:P31/wdt:P279* wd:Q41176. hint:Prior hint:gearing "forward"."#
            ));
            ("", format!("WITH {items} AS %items WHERE {{ INCLUDE %items."))
        }
        Engine::QLever => {
            let items = select_items(format!(
                "?item wdt:P625 ?at; wdt:P31/wdt:P279* wd:Q41176.
FILTER(geof:longitude(?at) >= {west} && geof:longitude(?at) <= {east} && geof:latitude(?at) >= {south} && geof:latitude(?at) <= {north})"
            ));
            (PREFIX_DECLARATIONS, format!("WHERE {{ {items}"))
        }
    };
    format!(
        r#"{prefixes}SELECT ?item ?place ?name ?nameEn ?height ?heightUnit ?floors ?floorsBelow ?built ?builtPrecision ?image
{clause_start}
?item wdt:P625 ?place.
OPTIONAL {{ ?item rdfs:label ?name FILTER(LANG(?name) = "ja") }}
OPTIONAL {{ ?item rdfs:label ?nameEn FILTER(LANG(?nameEn) = "en") }}
OPTIONAL {{ ?item p:P2048 [a wikibase:BestRank; psv:P2048 [wikibase:quantityAmount ?height; wikibase:quantityUnit ?heightUnit]] }}
OPTIONAL {{ ?item p:P571 [a wikibase:BestRank; psv:P571 [wikibase:timeValue ?built; wikibase:timePrecision ?builtPrecision]] }}
OPTIONAL {{ ?item wdt:P1101 ?floors }} OPTIONAL {{ ?item wdt:P1139 ?floorsBelow }} OPTIONAL {{ ?item wdt:P18 ?image }} }}"#
    )
}

#[derive(Deserialize)]
struct SparqlResponse {
    results: SparqlResults,
}

#[derive(Deserialize)]
struct SparqlResults {
    bindings: Vec<Row>,
}

/// One solution of the query, by variable name.
#[derive(Deserialize)]
struct Row(BTreeMap<String, Term>);

#[derive(Deserialize)]
struct Term {
    value: String,
}

impl Row {
    fn get(&self, variable: &str) -> Option<&str> {
        self.0.get(variable).map(|term| term.value.as_str())
    }

    /// Parses a WKT point. Blazegraph writes `Point(…)`, and `QLever` `POINT(…)`.
    fn parse_position(&self) -> Option<Point> {
        let (keyword, coordinates) = self.get("place")?.strip_suffix(')')?.split_once('(')?;
        let (lon, lat) = coordinates.trim().split_once(' ')?;
        Point::from_degrees(lon.parse().ok()?, lat.trim_start().parse().ok()?)
            .filter(|point| keyword.trim().eq_ignore_ascii_case("point") && point.is_near_japan())
    }

    /// Returns the value of the numeric `field` as text. `Err` is the diagnostic for a value that is
    /// present but unusable.
    fn get_number_text(&self, field: Field) -> Option<Result<String, &'static str>> {
        Some(match field {
            Field::HeightM => {
                let amount: f64 = self.get("height")?.parse().ok()?;
                let unit = self.get("heightUnit")?.trim_start_matches(ENTITY_PREFIX);
                match LENGTH_UNITS_M.iter().find(|(item, _)| *item == unit) {
                    Some((_, metres)) => {
                        Ok(((amount * metres * 100.0).round() / 100.0).to_string())
                    }
                    None => Err("values left unknown: a height in a unit that tochi does not know"),
                }
            }
            Field::Built => {
                let year = self.get("built")?.trim_start_matches('+').split('-').next()?;
                let precision: u8 = self.get("builtPrecision")?.parse().ok()?;
                if precision >= YEAR_PRECISION {
                    Ok(year.into())
                } else {
                    Err("values left unknown: a date that is only a decade or a century")
                }
            }
            Field::FloorsAbove => Ok(self.get("floors")?.into()),
            _ => Ok(self.get("floorsBelow")?.into()),
        })
    }
}

/// Groups the rows of a response by item ID, such as `Q42`.
fn read_items(file: &FileEntry) -> Result<BTreeMap<String, Vec<Row>>> {
    let mut items = BTreeMap::<_, Vec<_>>::new();
    for row in read_json::<SparqlResponse>(file)?.results.bindings {
        let Some(item) = row
            .get("item")
            .and_then(|item| item.strip_prefix(ENTITY_PREFIX))
            .filter(|id| id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        else {
            bail!(file.error("a row has no Wikidata item"));
        };
        items.entry(item.to_owned()).or_default().push(row);
    }
    Ok(items)
}

/// Returns the title on Commons of an item's image. Of several, it takes the first in URL order.
fn get_image_title(rows: &[Row]) -> Option<String> {
    let (_, encoded) =
        rows.iter().filter_map(|row| row.get("image")?.rsplit_once("Special:FilePath/")).min()?;
    Some(percent_encoding::percent_decode_str(encoded).decode_utf8().ok()?.replace('_', " "))
}

/// Builds the record of `item` from its `rows`. A numeric field with several values is left unknown.
fn build_record(item: &str, rows: &[Row], diagnostics: &mut Diagnostics) -> Option<Record> {
    let mut record = Record::new(Source::Wikidata, item);
    let Some(position) = rows.iter().filter_map(Row::parse_position).min() else {
        diagnostics.add_skipped(SkipReason::new("items", "no position in Japan"), &record.key);
        return None;
    };
    // A label that only repeats the item's ID is not a name.
    let get_label = |variable| {
        rows.iter()
            .find_map(|row| row.get(variable))
            .filter(|label| *label != item)
            .map(Value::from)
    };
    let mut facts = vec![(Field::Name, get_label("name")), (Field::NameEn, get_label("nameEn"))];
    for field in [Field::HeightM, Field::FloorsAbove, Field::FloorsBelow, Field::Built] {
        let texts: BTreeSet<_> = rows.iter().filter_map(|row| row.get_number_text(field)).collect();
        match Vec::from_iter(texts).as_slice() {
            [] => {}
            [Ok(text)] => facts.push((field, parse_number(field, text, &record.key, diagnostics))),
            [Err(reason)] => diagnostics.add(reason, &record.key),
            _ => diagnostics.add("values left unknown: several of equal rank", &record.key),
        }
    }
    facts.extend([
        (Field::Wikidata, Some(Value::from(item))),
        (Field::Image, get_image_title(rows).map(Value::Text)),
        (Field::Position, Some(position.into())),
    ]);
    for (field, value) in facts {
        record.add_fact(field, value, Method::Stated, Confidence::Medium);
    }
    Some(record)
}
