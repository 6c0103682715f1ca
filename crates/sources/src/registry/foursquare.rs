//! Venues from Foursquare OS Places, in Parquet.

use anyhow::{Context, Result, ensure};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field as Cell;
use parquet::schema::types::Type;
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, Municipality, Point};
use tochi_model::{Check, Confidence, Field, Method, Record, SkipReason, Source, Value};

use crate::http::{
    Credential, DownloadBatch, DownloadSpec, FetchSettings, Probe, Request, RequestPolicy,
};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::probes;
use crate::source::{DownloadPlan, FileProbe, PlanContext, RegistrySource};

const URL_SETTING: &str = "foursquare_url";
const UNIT_NAME: &str = "foursquare.parquet";
/// The limit on one range in `foursquare_files`. A release has 100 files.
const MAX_RANGE_LENGTH: u32 = 10_000;
const ID_COLUMN: &str = "fsq_place_id";
/// The columns that are read, in the order in which [`read_places`] destructures them.
const COLUMNS: [&str; 7] =
    [ID_COLUMN, "name", "latitude", "longitude", "country", "date_closed", "fsq_category_labels"];

pub struct Foursquare;

impl RegistrySource for Foursquare {
    fn source(&self) -> Source {
        Source::Foursquare
    }

    fn read(
        &self,
        document: &Document,
        window: Option<Bounds>,
        _: &AddedCodes,
    ) -> Result<ParseResult> {
        read_places(document.main_file(), window)
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        Ok(probe.accept_if(probe.file.has_extension("parquet") && has_id_column(probe.file)))
    }

    fn rejects_empty_input(&self) -> bool {
        true
    }

    fn find_missing_setting(&self, settings: &FetchSettings) -> Option<&'static str> {
        (!settings.foursquare_url.is_set()).then_some(URL_SETTING)
    }

    /// Requests the configured files as one unit, since any of them can lack places in the areas. Only
    /// the box around all areas is parsed.
    fn plan_requests(&self, context: &PlanContext<'_>, plan: &mut DownloadPlan) -> Result<()> {
        let boxes = context.list_bounding_boxes().into_iter().map(|(_, bounds)| bounds);
        let Some(window) = boxes.reduce(Bounds::union) else { return Ok(()) };
        match list_requests(context.client.settings) {
            Ok(requests) => {
                let to_spec =
                    |request: Request| DownloadSpec { windows: vec![window], ..request.into() };
                let specs = requests.into_iter().map(to_spec).collect();
                plan.add_watched(DownloadBatch { name: UNIT_NAME.into(), specs });
            }
            Err(error) => plan.add_error(Source::Foursquare.name(), &error),
        }
        Ok(())
    }

    fn plan_probes(&self, settings: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        let first_request = list_requests(settings)?.into_iter().take(1);
        Ok(first_request
            .map(|request| probes::expect_signature("Foursquare", request, "PAR1"))
            .collect())
    }

    fn request_policy<'a>(&self, settings: &'a FetchSettings) -> RequestPolicy<'a> {
        let credential = settings.foursquare_token.as_ref().map(Credential::Bearer);
        RequestPolicy { credential, ..RequestPolicy::default() }
    }
}

/// Returns a request for each of `foursquare_files` below `foursquare_url`, or else for that URL itself.
fn list_requests(settings: &FetchSettings) -> Result<Vec<Request>> {
    let build_request = |path: String| {
        let file_name = path.rsplit('/').next().filter(|name| name.contains(".parquet"));
        Request::new(Source::Foursquare, URL_SETTING, &path, file_name.unwrap_or(UNIT_NAME))
    };
    if let Some(patterns) = &settings.foursquare_files {
        return Ok(expand_file_patterns(patterns)?.into_iter().map(build_request).collect());
    }
    let url = settings.get_endpoint_url(URL_SETTING)?;
    let part_number = url
        .path()
        .rsplit_once("/places_")
        .and_then(|(_, suffix)| suffix.strip_suffix(".parquet"))
        .filter(|number| number.len() == 6 && number.bytes().all(|byte| byte.is_ascii_digit()));
    ensure!(
        part_number.is_none(),
        "foursquare_url names one of the files of a release, which has only a part of the places; set it to their \
         directory, and foursquare_files to \"places_{{000000..000099}}.parquet\""
    );
    Ok(vec![build_request(String::new())])
}

/// Expands file names that are separated by commas. Each can have one range of numbers, as in
/// `places_{000000..000099}.parquet`, whose first number gives the number of digits.
fn expand_file_patterns(patterns: &str) -> Result<Vec<String>> {
    // A TOML array arrives as its JSON text.
    let patterns: Vec<String> = serde_json::from_str(patterns)
        .unwrap_or_else(|_| patterns.split(',').map(|pattern| pattern.trim().into()).collect());
    let mut names = Vec::new();
    for pattern in patterns.iter().filter(|pattern| !pattern.is_empty()) {
        if pattern.contains(['{', '}']) {
            names.extend(expand_range(pattern).with_context(|| {
                format!(
                    "the setting foursquare_files has {pattern:?}, expected one range such as {{000000..000099}} \
                     of up to {MAX_RANGE_LENGTH} numbers"
                )
            })?);
        } else {
            names.push(pattern.clone());
        }
    }
    names.sort();
    names.dedup();
    ensure!(!names.is_empty(), "the setting foursquare_files names no file");
    Ok(names)
}

fn expand_range(pattern: &str) -> Option<Vec<String>> {
    let (prefix, rest) = pattern.split_once('{')?;
    let (range, suffix) = rest.split_once('}')?;
    let (first, last) = range.split_once("..")?;
    let width = first.len();
    let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
    let is_valid = last.checked_sub(first)? < MAX_RANGE_LENGTH && !suffix.contains(['{', '}']);
    is_valid
        .then(|| (first..=last).map(|number| format!("{prefix}{number:0width$}{suffix}")).collect())
}

fn has_id_column(file: &FileEntry) -> bool {
    let Ok(local_file) = file.materialize() else { return false };
    SerializedFileReader::try_from(local_file.path()).is_ok_and(|reader| {
        let columns = reader.metadata().file_metadata().schema().get_fields();
        columns.iter().any(|column| column.name() == ID_COLUMN)
    })
}

fn read_places(file: &FileEntry, window: Option<Bounds>) -> Result<ParseResult> {
    let local_file = file.materialize()?;
    let to_input_error = |error| file.error(format!("the Parquet file cannot be read ({error})"));
    let reader = SerializedFileReader::try_from(local_file.path()).map_err(to_input_error)?;
    let schema = reader.metadata().file_metadata().schema();
    let mut columns = Vec::new();
    for name in COLUMNS {
        let column = schema.get_fields().iter().find(|column| column.name() == name);
        ensure!(
            column.is_some(),
            file.error(format!("the file has no column {name}")).with_check(Check::Column)
        );
        columns.extend(column.cloned());
    }
    let projection = Type::group_type_builder(schema.name())
        .with_fields(columns)
        .build()
        .map_err(to_input_error)?;

    let skip_reason = |cause| SkipReason::new("places", cause);
    let mut result = ParseResult::default();
    for row in reader.get_row_iter(Some(projection)).map_err(to_input_error)? {
        let cells: Vec<_> =
            row.map_err(to_input_error)?.into_columns().into_iter().map(|(_, cell)| cell).collect();
        result.rows_read += 1;
        let [Cell::Str(id), name, lat, lon, Cell::Str(country), date_closed, labels] = &cells[..]
        else {
            let location = format_args!("row {}", result.rows_read);
            result.diagnostics.add_skipped(skip_reason("no ID or no country"), location);
            continue;
        };
        let position = match (lat, lon) {
            (Cell::Double(lat), Cell::Double(lon)) => Point::from_degrees(*lon, *lat),
            _ => None,
        };
        let is_in_window =
            window.is_none_or(|window| position.is_some_and(|point| window.contains(point)));
        if country != "JP" || !is_in_window {
            result.diagnostics.add_skipped(skip_reason("outside the area"), id);
        } else if let Cell::Str(name) = name
            && let Some(position) = position.filter(|point| point.is_near_japan())
        {
            let mut record = Record::new(Source::Foursquare, id);
            for (field, value) in [
                (Field::Name, Some(name.as_str().into())),
                (Field::VenueKind, get_venue_kind(date_closed, labels).map(Value::from)),
                (Field::Position, Some(Value::from(position))),
            ] {
                record.add_fact(field, value, Method::Stated, Confidence::Low);
            }
            result.records.push(record);
        } else {
            result.diagnostics.add_skipped(skip_reason("no name, or no position in Japan"), id);
        }
    }
    result.records.sort_by(|left, right| left.key.cmp(&right.key));
    result.records.dedup_by(|duplicate, first| {
        let is_duplicate = duplicate.key == first.key;
        if is_duplicate {
            result.diagnostics.add_skipped(skip_reason("another has the same ID"), &duplicate.key);
        }
        is_duplicate
    });
    Ok(result)
}

/// Returns the most specific part of the first category label, or `None` for a closed venue. A closed
/// venue is still a record, so that it supersedes its open version.
fn get_venue_kind<'a>(date_closed: &Cell, labels: &'a Cell) -> Option<&'a str> {
    match date_closed {
        Cell::Null => {}
        Cell::Str(date) if date.is_empty() => {}
        _ => return None,
    }
    if let Cell::ListInternal(labels) = labels
        && let Some(Cell::Str(label)) = labels.elements().first()
    {
        return label.rsplit(" > ").next();
    }
    Some("Place")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_patterns_expand_ranges_and_lists() {
        let expected = ["a_08.parquet", "a_09.parquet", "a_10.parquet", "b.parquet"];
        for patterns in
            ["a_{08..10}.parquet, b.parquet,", r#"["b.parquet","a_{08..10}.parquet","b.parquet"]"#]
        {
            assert_eq!(expand_file_patterns(patterns).unwrap(), expected);
        }
        for patterns in ["a{2..1}", "a{1..}", "a{0..99999}", "a{1..2}{1..2}", "{a,b}", ","] {
            assert!(expand_file_patterns(patterns).is_err(), "{patterns}");
        }
    }
}
