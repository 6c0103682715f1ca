//! Checks the official code lists for revisions, and previews their effect on the units (groups of input
//! files) that are held because of an unknown code.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::{Context as _, Result};
use tochi_model::Check;
use tochi_sources::{AddedCodes, Client, CodeList, SourceUpdate, fetch_official_codes};
use tochi_store::sha256;

use super::update::{AvailableUpdate, CodeListUpdate};
use crate::context::Context;
use crate::db::watches::{self, Watch};
use crate::db::{codes, holds};
use crate::report::UnitOutcome;
use crate::run::DryRun;
use crate::run::recheck::recheck_holds;

/// The label of each code.
type CodeLabels = BTreeMap<String, String>;

/// One difference between the official list and what tochi knows.
#[derive(Debug, PartialEq, Eq)]
enum CodeChange<'a> {
    Added { code: &'a str, label: &'a str },
    Renamed { code: &'a str, old_label: &'a str, new_label: &'a str },
    Removed { code: &'a str },
}

impl Display for CodeChange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added { code, label } => write!(f, "adds {code} {label}"),
            Self::Renamed { code, old_label, new_label } => {
                write!(f, "renames {code} from {old_label} to {new_label}, which keeps its class")
            }
            Self::Removed { code } => write!(f, "drops {code}, which is still read"),
        }
    }
}

/// Downloads the official version of `list`, and returns an update if it differs from the known codes or
/// from `watch`, the last approved version.
pub(super) fn check_code_list(
    context: &Context<'_>,
    client: &Client<'_>,
    list: &CodeList,
    watch: Option<Watch>,
) -> Result<Option<AvailableUpdate>> {
    let request = list
        .official_request
        .as_ref()
        .with_context(|| format!("the code list {} has no publisher", list.name))?;
    let official = fetch_official_codes(client, request, &list.built_in)?;
    let db = &context.store.db;
    let (stored_codes, all_holds) =
        db.read(|tx| Ok((codes::load_codes(tx)?, holds::list_holds(tx)?)))?;
    let known_codes: BTreeSet<_> = stored_codes
        .list_codes(&list.name)
        .map(|(code, _)| code)
        .chain(&list.built_in)
        .map(String::as_str)
        .collect();
    let approved = match watch {
        Some(Watch::Codes { codes, .. }) => codes,
        _ => CodeLabels::new(),
    };

    let changes = list_changes(&official, &approved, &known_codes);
    let watch = Watch::Codes { list: list.name.clone(), codes: official.clone() };
    if changes.is_empty() {
        if official != approved {
            db.write(|tx| watches::save_watch(tx, &watch))?;
        }
        return Ok(None);
    }

    let mut added_codes = AddedCodes::default();
    let mut hold_subjects = Vec::new();
    for change in &changes {
        if let CodeChange::Added { code, label } = *change {
            // A code whose label matches no existing class (normalized category) gets a new class.
            let meaning = list.parse_meaning(label).unwrap_or_else(|| Some(label.to_owned()));
            added_codes.add(&list.name, code, meaning);
            hold_subjects.push(format!("{} {code}", list.name));
        }
    }
    let holds = all_holds
        .iter()
        .filter(|hold| hold.check == Check::Code)
        .filter(|hold| hold.subject.as_ref().is_some_and(|subject| hold_subjects.contains(subject)))
        .map(|hold| hold.id)
        .collect();
    let descriptions: Vec<_> = changes.iter().map(ToString::to_string).collect();
    let details = SourceUpdate {
        key: sha256(serde_json::to_string(&official)?),
        summary: format!("the official code list {} {}", list.name, descriptions.join("; ")),
        bytes: Some(0),
        ..SourceUpdate::default()
    };
    Ok(Some(AvailableUpdate {
        details,
        code_list: Some(CodeListUpdate { added_codes, holds, watch }),
    }))
}

/// Compares `official` with the `approved` version of the list and with the codes that the parser knows.
fn list_changes<'a>(
    official: &'a CodeLabels,
    approved: &'a CodeLabels,
    known_codes: &BTreeSet<&str>,
) -> Vec<CodeChange<'a>> {
    let mut changes = Vec::new();
    for (code, label) in official {
        if !known_codes.contains(code.as_str()) {
            changes.push(CodeChange::Added { code, label });
        } else if let Some(old_label) = approved.get(code)
            && old_label != label
        {
            changes.push(CodeChange::Renamed { code, old_label, new_label: label });
        }
    }
    let removed_codes = approved.keys().filter(|code| !official.contains_key(*code));
    changes.extend(removed_codes.map(|code| CodeChange::Removed { code }));
    changes
}

/// Rechecks the holds of `update` with its added codes in a dry run, and describes the result.
pub(super) fn describe_dry_run(context: &Context<'_>, update: &CodeListUpdate) -> Result<String> {
    let dry_run = DryRun {
        data_directory: context.store.data_directory(),
        baseline: Some(context.store),
        progress: context.progress,
        fetch_settings: &context.fetch_settings,
        recipes: &context.recipes,
    };
    let report = dry_run.run(|context| {
        context.store.db.write(|tx| codes::insert_codes(tx, &update.added_codes))?;
        recheck_holds(context, &update.holds)
    })?;
    let added_count: u64 = report.diffs.iter().map(|diff| diff.areas.sum().added).sum();
    Ok(format!(
        "In a dry run, {} of {} held units pass with it, and add {added_count} records",
        report.count_units(UnitOutcome::Admitted),
        report.units.len()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_labels(pairs: &[(&str, &str)]) -> CodeLabels {
        pairs.iter().map(|&(code, label)| (code.into(), label.into())).collect()
    }

    #[test]
    fn added_renamed_and_removed_codes_are_listed() {
        let approved = create_labels(&[("1", "wood"), ("2", "steel"), ("3", "brick")]);
        let official = create_labels(&[("1", "wood"), ("2", "iron"), ("4", "glass")]);
        assert_eq!(
            list_changes(&official, &approved, &["1", "2", "3"].into()),
            [
                CodeChange::Renamed { code: "2", old_label: "steel", new_label: "iron" },
                CodeChange::Added { code: "4", label: "glass" },
                CodeChange::Removed { code: "3" },
            ]
        );
    }

    #[test]
    fn known_codes_are_no_change_at_the_first_check() {
        let official = create_labels(&[("1", "wood")]);
        assert_eq!(list_changes(&official, &CodeLabels::new(), &["1"].into()), []);
    }
}
