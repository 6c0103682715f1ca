//! Converts a building's risk attributes into one value for each hazard.

use std::ops::RangeInclusive;

use tochi_model::{
    Field, Inundation, Inundations, LandslideClass, LandslidePhenomenon, LandslideZone, Rainfall,
    Value,
};
use unicode_normalization::UnicodeNormalization;

use super::attributes::{Measure, Risk};
use super::code_lists::Code;
use super::unknown_values::UnknownValues;
use crate::parse::{UNKNOWN_MARKERS, parse_decimal};

pub const HAZARD_FIELDS: [Field; 6] = [
    Field::Flood,
    Field::Tsunami,
    Field::StormSurge,
    Field::InlandFlood,
    Field::ReservoirFlood,
    Field::Landslide,
];

/// The lower bound in metres of each rank from 1 on, in the official lists.
const RANK_BOUNDS_M: [f64; 6] = [0.0, 0.5, 3.0, 5.0, 10.0, 20.0];
const RESERVOIR_RANK_BOUNDS_M: [f64; 6] = [0.0, 0.5, 1.0, 2.0, 3.0, 5.0];

/// How a measured property is written.
struct Quantity {
    property: &'static str,
    /// Each unit of measure, with the number of it that makes the stored unit.
    units: &'static [(&'static str, f64)],
    valid_range: RangeInclusive<f64>,
}

const DEPTH_M: Quantity =
    Quantity { property: "depths", units: &[("m", 1.0), ("cm", 100.0)], valid_range: 0.0..=100.0 };

const DURATION_H: Quantity = Quantity {
    property: "durations",
    units: &[("hour", 1.0), ("時間", 1.0), ("h", 1.0), ("min", 60.0), ("分", 60.0)],
    valid_range: 0.0..=100_000.0,
};

/// The lower bound of a depth in metres, and the upper bound if there is one.
type DepthRange = (f64, Option<f64>);

/// Removes the entries of the hazard `field` from `risks`, and returns their value if there are any.
pub fn take_hazard(
    field: Field,
    risks: &mut Vec<Risk>,
    unknown: &mut UnknownValues<'_>,
) -> Option<Value> {
    let risks = risks.extract_if(.., |risk| risk.field == field);
    if field == Field::Landslide {
        Value::from_landslide_zones(risks.map(|risk| parse_landslide(&risk, unknown)).collect())
    } else {
        Inundations::new(risks.map(|risk| parse_inundation(risk, unknown)).collect())
            .map(Into::into)
    }
}

fn parse_landslide(risk: &Risk, unknown: &mut UnknownValues<'_>) -> LandslideZone {
    let class = risk.area_type.as_deref().and_then(|code| match code {
        "1" => Some(LandslideClass::Warning),
        "2" => Some(LandslideClass::SpecialWarning),
        "3" => Some(LandslideClass::WarningProposed),
        "4" => Some(LandslideClass::SpecialWarningProposed),
        _ => {
            unknown.add_nonstandard_code("classes", risk.field, code);
            None
        }
    });
    let phenomenon = risk.description.as_ref().and_then(|Code { code, .. }| match code.as_str() {
        "1" => Some(LandslidePhenomenon::SteepSlope),
        "2" => Some(LandslidePhenomenon::DebrisFlow),
        "3" => Some(LandslidePhenomenon::Landslide),
        _ => {
            unknown.add_nonstandard_code("phenomena", risk.field, code);
            None
        }
    });
    LandslideZone { class, phenomenon }
}

fn parse_inundation(risk: Risk, unknown: &mut UnknownValues<'_>) -> Inundation {
    let field = risk.field;
    let (name, code) = match risk.description {
        Some(Code { code, label: None }) => {
            unknown.add_unlisted_code("names", field, &code);
            (None, Some(code))
        }
        description => (description.and_then(|description| description.label), None),
    };
    let scale = risk.scale.as_deref().filter(|_| field == Field::Flood);
    let rainfall = scale.and_then(|code| match code {
        "1" | "L1" => Some(Rainfall::Planned),
        "2" | "L2" => Some(Rainfall::Largest),
        _ => {
            unknown.add_nonstandard_code("rainfalls", field, code);
            None
        }
    });
    // A municipality's own ranks are finer than the official ones, but only its code list defines them.
    let (rank, is_official_rank) = match (risk.local_rank, risk.rank) {
        (Some(local), official)
            if official.is_none() || find_rank_range(field, &local, false).is_some() =>
        {
            (Some(local), false)
        }
        (_, official) => (official, true),
    };
    let depth_m = risk.depth.and_then(|depth| DEPTH_M.parse(&depth, field, unknown));
    let depth_range = depth_m.map(|depth_m| (depth_m, Some(depth_m))).or_else(|| {
        let rank = rank.as_ref()?;
        let range = find_rank_range(field, rank, is_official_rank);
        if range.is_none() {
            let cause = "a rank for which no code list gives a range";
            unknown.add(DEPTH_M.property, field, cause, &rank.code);
        }
        range
    });
    Inundation {
        name,
        code,
        rainfall,
        depth_min_m: depth_range.map(|(min, _)| min),
        depth_max_m: depth_range.and_then(|(_, max)| max),
        rank: rank.map(|rank| rank.code),
        duration_h: risk.duration.and_then(|duration| DURATION_H.parse(&duration, field, unknown)),
    }
}

impl Quantity {
    /// Converts `measure` to the stored unit, which is also the default of the specification.
    fn parse(
        &self,
        measure: &Measure,
        field: Field,
        unknown: &mut UnknownValues<'_>,
    ) -> Option<f64> {
        let number = parse_decimal(&measure.number);
        if number.is_some_and(|number| UNKNOWN_MARKERS.contains(&number)) {
            return None;
        }
        let divisor = measure.unit.as_deref().map_or(Some(1.0), |unit| {
            self.units.iter().find(|(name, _)| *name == unit).map(|&(_, divisor)| divisor)
        });
        let value = number.zip(divisor).map(|(number, divisor)| number / divisor);
        let value = value.filter(|value| self.valid_range.contains(value));
        if value.is_none() {
            let unit = measure.unit.as_deref().unwrap_or_default();
            let cause = "not a number in a known unit and a possible range";
            unknown.add(self.property, field, cause, format_args!("{} {unit}", measure.number));
        }
        value
    }
}

/// Returns the range of `rank` by its label, or else by the official list if `is_official`.
fn find_rank_range(field: Field, rank: &Code, is_official: bool) -> Option<DepthRange> {
    if let Some(label) = &rank.label {
        return parse_rank_label(label);
    }
    let bounds =
        if field == Field::ReservoirFlood { RESERVOIR_RANK_BOUNDS_M } else { RANK_BOUNDS_M };
    let number = rank.code.parse::<usize>().ok().filter(|_| is_official)?;
    Some((*bounds.get(number.checked_sub(1)?)?, bounds.get(number).copied()))
}

/// Parses a label such as `0.5m未満`, `0.5m以上3m未満`, `0.5～3.0m` or `20m以上`.
fn parse_rank_label(label: &str) -> Option<DepthRange> {
    let label: String = label.nfkc().filter(|character| !character.is_whitespace()).collect();
    let label = label.replace('〜', "~").replace("以上", "~").replace("以下", "未満");
    let (lower, upper) = match label.split_once('~') {
        Some((lower, upper)) => (lower, upper.trim_start_matches('~')),
        None => ("", label.strip_suffix("未満")?),
    };
    let parse_metres = |text: &str| {
        let number = text.trim_end_matches("未満").trim_end_matches('m').parse::<f64>().ok();
        number.filter(|number| DEPTH_M.valid_range.contains(number))
    };
    match (lower, upper) {
        (lower, "") => Some((parse_metres(lower)?, None)),
        ("", upper) => Some((0.0, Some(parse_metres(upper)?))),
        (lower, upper) => {
            let (min, max) = parse_metres(lower).zip(parse_metres(upper))?;
            (min < max).then_some((min, Some(max)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_label_gives_its_range_or_nothing() {
        for (label, expected) in [
            ("0.3ｍ未満", Some((0.0, Some(0.3)))),
            ("0.5m以上3m未満", Some((0.5, Some(3.0)))),
            ("0.5m以上～3.0m未満", Some((0.5, Some(3.0)))),
            ("1.0 〜 2.0m", Some((1.0, Some(2.0)))),
            ("20m以上", Some((20.0, None))),
            ("50cm未満", None),
            ("3m", None),
            ("床上浸水", None),
        ] {
            assert_eq!(parse_rank_label(label), expected, "{label}");
        }
    }
}
