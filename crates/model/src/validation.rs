//! Validation checks, the error type for invalid input files, and a run's area restriction.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tochi_geo::{AreaList, Municipality, Region};

/// A validation check. Input that fails one is quarantined in a hold until an operator accepts or
/// drops it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    /// Fails on a code that is not in its official code list.
    Code,
    /// Fails on a missing or renamed column.
    Column,
    /// Fails on text that cannot be decoded.
    Text,
    /// Fails on coordinates outside the area that the file name declares.
    Area,
    /// Fails on a row count that differs from the count that the file declares.
    Count,
    /// Fails on a file without rows.
    Empty,
    /// Fails when an area would have far fewer records than it has now.
    Loss,
    /// Fails on licence terms that restrict redistribution.
    Terms,
    /// Fails on a change that the run's [`AreaRestriction`] forbids.
    Fence,
    /// Fails on an `--edition` that contradicts the date in the file.
    Edition,
}

impl Check {
    /// Returns the text that identifies this check in a stored acceptance key.
    ///
    /// Changing one of these texts invalidates the acceptances in existing databases.
    pub const fn stored_key(self) -> &'static str {
        match self {
            Self::Code => "Code",
            Self::Column => "Column",
            Self::Text => "Text",
            Self::Area => "Area",
            Self::Count => "Count",
            Self::Empty => "Empty",
            Self::Loss => "Loss",
            Self::Terms => "Terms",
            Self::Fence => "Fence",
            Self::Edition => "Edition",
        }
    }
}

/// An error in a file, with the file name, the cause and optionally the location in the file.
///
/// ```
/// use tochi_model::{Check, InputError};
///
/// let error = InputError::new("a.csv", "unknown code 99").with_location("line 3");
/// assert_eq!(error.to_string(), "a.csv, line 3: unknown code 99");
/// assert_eq!(error.with_check(Check::Code).check, Some(Check::Code));
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[error("{file}{}: {cause}", location.as_ref().map_or_default(|location| format!(", {location}")))]
pub struct InputError {
    file: String,
    location: Option<String>,
    cause: String,
    /// The check that the file fails, or `None` if the file is corrupt or unreadable.
    pub check: Option<Check>,
}

impl InputError {
    /// Creates an error about `file` as a whole.
    pub fn new(file: impl Display, cause: impl Display) -> Self {
        Self { file: file.to_string(), location: None, cause: cause.to_string(), check: None }
    }

    /// Returns the name or the path of the file, as it was passed to [`InputError::new`].
    pub fn file(&self) -> &str {
        &self.file
    }

    /// Sets the location in the file, such as `line 3`.
    pub fn with_location(self, location: impl Display) -> Self {
        Self { location: Some(location.to_string()), ..self }
    }

    /// Marks the error as a failure of `check`.
    pub fn with_check(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }
}

/// The areas in which a run may change records, from `--scope` and `--protect`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AreaRestriction {
    /// If set, the only areas in which records may change.
    pub scope: Option<AreaList>,
    /// The areas in which records must not change.
    pub protect: AreaList,
}

impl AreaRestriction {
    /// Returns whether any area is restricted.
    pub fn is_set(&self) -> bool {
        self.scope.is_some() || !self.protect.0.is_empty()
    }

    /// Returns the reason why a change in `region` is forbidden, or `None` if it is allowed.
    ///
    /// A change that cannot be shown to be allowed is forbidden. `has_boundary` returns whether
    /// an area's boundary is loaded, in which case a [`Region::Mesh`] is known to be outside it.
    pub fn find_violation(
        &self,
        region: Region,
        has_boundary: impl Fn(Municipality) -> bool,
    ) -> Option<&'static str> {
        let mut protected_areas = self.protect.0.iter().copied();
        match (region, &self.scope) {
            (Region::Code(code), Some(scope))
                if !scope.0.iter().any(|area| area.contains(code)) =>
            {
                Some("outside --scope")
            }
            (Region::Code(code), _) => {
                protected_areas.any(|area| area.overlaps(code)).then_some("inside --protect")
            }
            (_, Some(_)) => Some("not known to be inside --scope"),
            (_, None) => protected_areas
                .any(|area| region == Region::Unknown || !has_boundary(area))
                .then_some("not known to be outside --protect"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_region(text: &str) -> Region {
        Region::try_from(text.to_owned()).unwrap()
    }

    #[test]
    fn checks_keep_their_stored_keys_and_serde_names() {
        for (check, expected) in [
            (Check::Code, "Code"),
            (Check::Column, "Column"),
            (Check::Text, "Text"),
            (Check::Area, "Area"),
            (Check::Count, "Count"),
            (Check::Empty, "Empty"),
            (Check::Loss, "Loss"),
            (Check::Terms, "Terms"),
            (Check::Fence, "Fence"),
            (Check::Edition, "Edition"),
        ] {
            assert_eq!(check.stored_key(), expected);
            assert_eq!(serde_json::to_value(check).unwrap(), expected.to_lowercase());
        }
    }

    #[test]
    fn scope_allows_only_regions_known_to_be_inside() {
        let restriction =
            AreaRestriction { scope: Some("13".parse().unwrap()), ..AreaRestriction::default() };
        let find_violation = |text| restriction.find_violation(parse_region(text), |_| true);
        assert_eq!(find_violation("13101"), None);
        assert_eq!(find_violation("14101"), Some("outside --scope"));
        assert_eq!(find_violation("mesh 5339"), Some("not known to be inside --scope"));
    }

    #[test]
    fn protect_allows_only_regions_known_to_be_outside() {
        let restriction = AreaRestriction { scope: None, protect: "13101".parse().unwrap() };
        let find_violation =
            |text, has_boundary| restriction.find_violation(parse_region(text), |_| has_boundary);
        assert_eq!(find_violation("13102", false), None);
        assert_eq!(find_violation("13", false), Some("inside --protect"));
        assert_eq!(find_violation("mesh 5339", true), None);
        assert_eq!(find_violation("mesh 5339", false), Some("not known to be outside --protect"));
        assert_eq!(find_violation("no place", true), Some("not known to be outside --protect"));
    }
}
