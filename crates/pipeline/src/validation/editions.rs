//! Checks `--edition`, the operator's date for a unit (a group of input files), against the dates in the
//! names and contents of those files. Also finds the earlier units whose date it corrects.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_model::{Check, Diagnostic, Edition, Instant, RunId, SourceName, UnitId};
use tochi_registry::db::retrievals;
use tochi_registry::db::units::Unit;
use tochi_sources::Violation;
use tochi_store::Tx;

/// Returns whether both editions are dated and neither contains the other, ignoring the time of day.
fn is_contradiction(first: &Edition, second: &Edition) -> bool {
    first.is_dated()
        && second.is_dated()
        && !first.day().starts_with(second.day())
        && !second.day().starts_with(first.day())
}

/// Applies [`check_edition`] to a unit that `--edition` has dated. `tx` must see its parse results.
pub fn check_unit_edition(tx: &dyn Tx, unit: &Unit) -> Result<Option<Violation>> {
    let Some(named_edition) = &unit.extent.named_edition else { return Ok(None) };
    let content_editions = retrievals::list_content_editions(tx, unit.id)?;
    let now = Instant::now().as_edition();
    Ok(check_edition(&unit.name, &unit.edition, named_edition, &content_editions, &now))
}

/// Returns a violation if `edition` contradicts the edition in the unit's name or one in its
/// content, or is later than `now`.
fn check_edition(
    unit_name: &str,
    edition: &Edition,
    named_edition: &Edition,
    content_editions: &[Edition],
    now: &Edition,
) -> Option<Violation> {
    let contradicting_content =
        content_editions.iter().find(|content| is_contradiction(edition, content));
    let conflict = if is_contradiction(edition, named_edition) {
        format!("contradicts the name of {unit_name}, which gives {}", named_edition.day())
    } else if let Some(content) = contradicting_content {
        format!("contradicts the content of {unit_name}, which is dated {}", content.day())
    } else if edition > now {
        format!("of {unit_name} is in the future")
    } else {
        return None;
    };
    let cause = format!(
        "--edition {} {conflict}, and the edition decides which data takes precedence; \
         drop this hold and ingest the file without --edition or with the right one",
        edition.day()
    );
    Some(Violation::new(Check::Edition, cause, Diagnostic::default()))
}

/// Returns whether ingesting a file as `new` corrects its `stored` edition. It does if the two
/// contradict each other, and `stored` is later or only `stored` contradicts the file's `content`.
fn is_correction(stored: &Edition, new: &Edition, content: &Edition) -> bool {
    let fits_content_better = is_contradiction(stored, content) && !is_contradiction(new, content);
    is_contradiction(stored, new) && (stored > new || fits_content_better)
}

/// The files of one registry unit that are ingested with `--edition`.
pub struct EditionOverride<'a> {
    pub source: &'a SourceName,
    pub unit_name: &'a str,
    /// The value of `--edition`.
    pub edition: &'a Edition,
    /// The SHA-256 of each payload of the files.
    pub payload_hashes: BTreeSet<&'a str>,
    /// Only units of earlier runs than this one are corrected.
    pub run: RunId,
}

impl EditionOverride<'_> {
    /// Returns the admitted units that consist of these files, with an edition that this corrects.
    pub fn find_misdated_units(&self, tx: &dyn Tx) -> Result<Vec<UnitId>> {
        let files =
            retrievals::list_earlier_admitted_files(tx, self.run, self.source, self.unit_name)?;
        let mut is_misdated_by_unit = BTreeMap::new();
        // A unit is misdated only if the condition holds for every one of its files.
        for file in files {
            let is_same_file =
                file.payloads.iter().all(|payload| self.payload_hashes.contains(&*payload.sha256));
            *is_misdated_by_unit.entry(file.unit).or_insert(true) &= is_same_file
                && is_correction(&file.unit_edition, self.edition, &file.content_edition);
        }
        is_misdated_by_unit.retain(|_, is_misdated| *is_misdated);
        Ok(is_misdated_by_unit.into_keys().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn editions_contradict_unless_one_contains_the_other() {
        for (first, second, expected) in [
            ("2019", "2019-03-01T10:00:00Z", false),
            ("2019-03-01T23:00:00Z", "2019-03-01T10:00:00Z", false),
            ("2019-04", "2019-03-01T10:00:00Z", true),
            ("2028", "2019", true),
            ("2028", "", false),
        ] {
            let [first, second] = [first, second].map(Edition::from_stored);
            assert_eq!(is_contradiction(&first, &second), expected, "{first} and {second}");
            assert_eq!(is_contradiction(&second, &first), expected, "{second} and {first}");
        }
    }

    #[test]
    fn edition_must_fit_the_name_the_content_and_the_clock() {
        let find_cause = |texts: [&str; 3]| {
            let [edition, named, content] = texts.map(Edition::from_stored);
            let now = Edition::from_stored("2026-01-01T00:00:00Z");
            check_edition("a.zip", &edition, &named, &[content], &now).map(|found| found.cause)
        };
        assert_eq!(find_cause(["2020", "2020", "2020-05"]), None);
        assert!(find_cause(["2020", "2019", ""]).unwrap().contains("contradicts the name"));
        assert!(find_cause(["2020", "", "2019"]).unwrap().contains("contradicts the content"));
        assert!(find_cause(["2030", "", ""]).unwrap().contains("in the future"));
    }

    #[test]
    fn earlier_or_better_fitting_edition_is_a_correction() {
        for (texts, expected) in [
            (["2028", "2019", ""], true),
            (["2019", "2020", ""], false),
            (["2019", "2020", "2020"], true),
            (["2020", "2020", "2019"], false),
        ] {
            let [stored, new, content] = texts.map(Edition::from_stored);
            assert_eq!(is_correction(&stored, &new, &content), expected, "{texts:?}");
        }
    }
}
