//! Builds one [`Record`] from a CityGML building and its parts.

use compact_str::CompactString;
use tochi_geo::{Municipality, Shape};
use tochi_model::{
    Confidence, Diagnostics, Fact, Field, Method, Record, SkipReason, Source, Value,
};

use super::attributes::Attributes;
use super::citygml::BuildingPart;
use super::survey;
use crate::http::Request;
use crate::parse::{AddedCodes, ParseResult, parse_number, validate_footprint};
use crate::source::CodeList;

type FieldGetter = fn(&Attributes) -> &Option<CompactString>;

/// A field whose values are codes of an official code list.
pub struct CodedField {
    field: Field,
    get_code: FieldGetter,
    list_name: &'static str,
    /// The name of the list at the publisher.
    file_name: &'static str,
    /// The code that means "unknown".
    unknown_code: &'static str,
}

pub const CODED_FIELDS: [CodedField; 2] = [
    CodedField {
        field: Field::Use,
        get_code: |part| &part.usage,
        list_name: "plateau/use",
        file_name: "Building_usage.xml",
        unknown_code: "461",
    },
    CodedField {
        field: Field::Structure,
        get_code: |part| &part.structure,
        list_name: "plateau/structure",
        file_name: "BuildingDetailAttribute_buildingStructureType.xml",
        unknown_code: "611",
    },
];

const NUMERIC_FIELDS: [(Field, FieldGetter); 8] = [
    (Field::HeightM, |part| &part.height),
    (Field::FloorsAbove, |part| &part.floors_above),
    (Field::FloorsBelow, |part| &part.floors_below),
    (Field::Built, |part| &part.built),
    (Field::FloorAreaM2, |part| &part.floor_area),
    (Field::SurveyYear, |part| &part.survey_year),
    (Field::SiteAreaM2, |part| &part.site_area),
    (Field::BuildingAreaM2, |part| &part.building_area),
];

impl CodedField {
    pub fn to_code_list(&self) -> CodeList {
        let classes = self.field.classes();
        let codes = classes.iter().map(|class| class.plateau_code).chain([self.unknown_code]);
        CodeList {
            name: self.list_name.into(),
            source: Source::Plateau.into(),
            built_in: codes.map(Into::into).collect(),
            classes: classes
                .iter()
                .map(|class| [class.name, class.japanese].map(Into::into))
                .collect(),
            official_request: Some(Request::new(
                Source::Plateau,
                "plateau_codelists_url",
                self.file_name,
                self.file_name,
            )),
        }
    }

    /// Returns the value of `code`. A code that is in no list is reported in `result` with `key`.
    fn decode(
        &self,
        code: &str,
        added_codes: &AddedCodes,
        key: &str,
        result: &mut ParseResult,
    ) -> Option<Value> {
        let list = self.list_name;
        if code == self.unknown_code {
            return None;
        }
        if let Some(class) = self.field.classes().iter().find(|class| class.plateau_code == code) {
            return Some(Value::coded(code, Some(class.name)));
        }
        if let Some(meaning) = added_codes.get(list, code) {
            return meaning.as_deref().map(|class| Value::coded(code, Some(class)));
        }
        result.diagnostics.add(
            &format!("values left unknown: a code that is not in the official list {list}"),
            format_args!("{code:?} in {key}"),
        );
        result.unlisted_codes.add(list, code, key);
        None
    }
}

/// Returns the record of a building, which is the first of `parts`. If the building is skipped, the
/// reason is added to `result`.
pub fn build_record(
    parts: &mut [BuildingPart],
    codes: &AddedCodes,
    result: &mut ParseResult,
) -> Option<Record> {
    // A value that the building lacks comes from the part with the lowest ID. Shorter IDs sort first,
    // which is numeric order for numbers.
    let to_sort_key = |id: &Option<CompactString>| {
        id.as_ref().map_or((usize::MAX, None), |id| (id.len(), Some(id.clone())))
    };
    parts[1..].sort_by_cached_key(|BuildingPart { attributes, .. }| {
        (to_sort_key(&attributes.id), to_sort_key(&attributes.part_id))
    });

    let Some(id) = get_building_id(parts) else {
        let reason = SkipReason::new("buildings", "no building ID and no gml:id");
        result.diagnostics.add_skipped(reason, format_args!("building {}", result.rows_read));
        return None;
    };
    let mut record = Record::new(Source::Plateau, &id);
    let (footprint, footprint_method) = merge_footprints(parts);
    let footprint = match validate_footprint(footprint) {
        Ok(footprint) => footprint,
        Err(reason) => {
            result.diagnostics.add_skipped(reason, &record.key);
            result.unreadable_keys.push(record.key);
            return None;
        }
    };
    let find_first =
        |get_text: FieldGetter| parts.iter().find_map(|part| get_text(&part.attributes).as_deref());

    record.add_fact(Field::Name, find_first(|part| &part.name), Method::Stated, Confidence::Medium);
    let address = find_first(|part| &part.address);
    record.add_fact(Field::Address, address, Method::Stated, Confidence::High);
    for coded in &CODED_FIELDS {
        let value = find_first(coded.get_code)
            .and_then(|code| coded.decode(code, codes, &record.key, result));
        record.add_fact(coded.field, value, Method::Stated, Confidence::High);
    }
    for (field, get_text) in NUMERIC_FIELDS {
        let fact = aggregate_number(field, get_text, parts, &record.key, &mut result.diagnostics);
        record.facts.extend(fact);
    }
    record.add_fact(Field::Footprint, Some(footprint), footprint_method, Confidence::High);

    let parse_municipality =
        |code: &str| code.parse::<Municipality>().ok().map(|code| Value::coded(code, None));
    if let stated @ Some(_) = find_first(|part| &part.city).and_then(parse_municipality) {
        record.add_fact(Field::Municipality, stated, Method::Stated, Confidence::High);
    } else {
        let from_id = id.split('-').next().and_then(parse_municipality);
        record.add_fact(Field::Municipality, from_id, Method::IdPrefix, Confidence::Medium);
    }
    survey::add_facts(&mut record, parts, &mut result.diagnostics);
    Some(record)
}

/// Returns the building ID, which is stable across releases, and otherwise the `gml:id`, which may not
/// be. Releases differ on whether they write branch 1, so only a higher branch is a part of the ID.
fn get_building_id(parts: &[BuildingPart]) -> Option<CompactString> {
    match parts.iter().map(|part| &part.attributes).find(|part| part.id.is_some()) {
        Some(Attributes { id: Some(id), branch: Some(branch), .. })
            if branch.parse().is_ok_and(|number: u32| number > 1) =>
        {
            Some(format!("{id}-{branch}").into())
        }
        Some(part) => part.id.clone(),
        None => parts.first()?.attributes.gml_id.clone(),
    }
}

/// Takes the footprints out of `parts`, and returns their union and how it was derived.
fn merge_footprints(parts: &mut [BuildingPart]) -> (Option<Shape>, Method) {
    let (shapes, methods): (Vec<_>, Vec<_>) =
        parts.iter_mut().filter_map(|part| part.footprint.take()).unzip();
    (Shape::union(shapes), if let [method] = methods[..] { method } else { Method::FromParts })
}

/// The value of a numeric field in one part.
struct PartValue {
    /// The building itself has index 0.
    part_index: usize,
    number: f64,
    value: Value,
    method: Method,
}

/// Combines the values of `field` in `parts`: the sum of floor areas and of building areas, the earliest
/// year built, and the maximum of anything else. A stated value outranks an estimate.
fn aggregate_number(
    field: Field,
    get_text: FieldGetter,
    parts: &[BuildingPart],
    key: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Fact> {
    let values: Vec<_> = parts
        .iter()
        .enumerate()
        .filter_map(|(part_index, BuildingPart { attributes: part, .. })| {
            let value = parse_number(field, get_text(part).as_deref()?, key, diagnostics)?;
            let method = match part.height_method {
                Some(method) if field == Field::HeightM => method,
                _ => Method::Stated,
            };
            Some(PartValue { part_index, number: value.as_number()?, value, method })
        })
        .collect();
    let first = values.first()?;
    let (value, method) = if !matches!(field, Field::FloorAreaM2 | Field::BuildingAreaM2) {
        // Negating the year makes the earliest one rank highest.
        let sign = if field == Field::Built { -1.0 } else { 1.0 };
        let get_rank = |part: &PartValue| (!part.method.is_estimate(), part.number * sign);
        let best = values
            .iter()
            .fold(first, |best, next| if get_rank(next) > get_rank(best) { next } else { best });
        let is_combined = values.len() > 1 && best.method == Method::Stated;
        (best.value.clone(), if is_combined { Method::FromParts } else { best.method })
    } else if first.part_index == 0 {
        // The building states its own total.
        (first.value.clone(), Method::Stated)
    } else if values.len() == parts.len() - 1 {
        let sum: f64 = values.iter().map(|part| part.number).sum();
        (((sum * 100.0).round() / 100.0).into(), Method::FromParts)
    } else {
        // A sum that lacks a part would understate the area.
        return None;
    };
    let confidence = if method.is_estimate() { Confidence::Low } else { Confidence::High };
    Some(Fact { field, value, method, confidence })
}
