//! Parses and validates the request parameters that several routes share.

use std::str::FromStr;

use serde::Deserialize;
use tochi_geo::Point;
use tochi_model::Instant;
use utoipa::IntoParams;

use crate::error::Error;

/// The parameters that select a past version of a building.
#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TimeParams {
    /// The values that were true then, by the sources' editions. A year or a day will do.
    #[serde(alias = "as-of")]
    #[param(
        example = "2021-03-01",
        pattern = r"^(19|2\d)\d\d(-(0[1-9]|1[0-2])(-[0-3]\d(T.+)?)?)?$"
    )]
    pub as_of: Option<String>,
    /// The page as tochi had it then, in UTC unless the time has an offset.
    #[serde(alias = "known-at")]
    #[param(pattern = r"^(19|2\d)\d\d(-(0[1-9]|1[0-2])(-[0-3]\d(T.+)?)?)?$")]
    pub known_at: Option<String>,
}

/// Parses an optional time. Invalid text that starts with a year, such as `2021-02-30`, gets status
/// 404. Any other invalid text gets 400.
pub fn parse_instant(text: Option<&str>) -> Result<Option<Instant>, Error> {
    let Some(text) = text else { return Ok(None) };
    let starts_with_year = text.bytes().take(4).filter(u8::is_ascii_digit).count() == 4;
    match text.parse::<Instant>() {
        Ok(instant) => Ok(Some(instant)),
        Err(error) if starts_with_year => Err(Error::not_found(format!("{error}."))),
        Err(error) => Err(Error::bad_request(format!("{error}."))),
    }
}

/// Converts degrees to a point, and fails with status 400 unless that is in or near Japan.
pub fn parse_point(lat: f64, lon: f64) -> Result<Point, Error> {
    Point::from_degrees(lon, lat).filter(|point| point.is_near_japan()).ok_or_else(|| {
        Error::bad_request(format!("lat={lat} and lon={lon} is not a position in Japan."))
    })
}

/// Parses an optional pagination cursor, and fails with status 404 if it is malformed.
pub fn parse_cursor<T: FromStr>(text: Option<&str>) -> Result<Option<T>, Error> {
    text.map(|text| text.parse().map_err(|_| Error::not_found("No page has that cursor.")))
        .transpose()
}

/// Returns `limit` or else `default_limit`, and fails with status 400 unless it is in `1..=max_limit`.
pub fn validate_limit(
    limit: Option<u32>,
    default_limit: u32,
    max_limit: u32,
) -> Result<u32, Error> {
    let limit = limit.unwrap_or(default_limit);
    if !(1..=max_limit).contains(&limit) {
        return Err(Error::bad_request(format!("limit must be from 1 to {max_limit}.")));
    }
    Ok(limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_has_a_default_and_must_be_in_range() {
        let validate = |limit| validate_limit(limit, 20, 100).ok();
        assert_eq!(
            [None, Some(100), Some(0), Some(101)].map(validate),
            [Some(20), Some(100), None, None]
        );
    }

    #[test]
    fn an_impossible_date_is_not_found_and_other_text_is_a_bad_request() {
        let get_status = |text| parse_instant(Some(text)).err().map(|error| error.status);
        assert_eq!(
            ["2021", "2021-02-30", "yesterday"].map(get_status),
            [None, Some(404), Some(400)]
        );
    }
}
