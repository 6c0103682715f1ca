//! Codes beyond the built-in code lists: those that were added, and those that no list has.
//!
//! Only a revision by the list's publisher or an operator's decision adds a code. A code list that
//! is shipped inside a dataset never does.

use std::collections::BTreeMap;
use std::fmt::Display;

use tochi_formats::FileEntry;
use tochi_formats::xml::XmlReader;
use tochi_model::{Check, Diagnostic};

use super::{Violation, Violations};

/// The class that a code stands for, or `None` for a code that means "unknown".
pub type CodeMeaning = Option<String>;

/// The codes that have been added to the built-in lists, by list name and code.
#[derive(Debug, Clone, Default)]
pub struct AddedCodes(BTreeMap<String, BTreeMap<String, CodeMeaning>>);

impl AddedCodes {
    /// Adds `code` to `list`, replacing any earlier meaning.
    pub fn add(&mut self, list: &str, code: &str, meaning: CodeMeaning) {
        self.0.entry(list.into()).or_default().insert(code.into(), meaning);
    }

    /// Iterates over the list name, code and meaning of every added code.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &CodeMeaning)> {
        self.0.iter().flat_map(|(list, codes)| {
            codes.iter().map(move |(code, meaning)| (list.as_str(), code.as_str(), meaning))
        })
    }

    /// Iterates over the codes that were added to `list`.
    pub fn list_codes(&self, list: &str) -> impl Iterator<Item = (&String, &CodeMeaning)> {
        self.0.get(list).into_iter().flatten()
    }

    pub(crate) fn get(&self, list: &str, code: &str) -> Option<&CodeMeaning> {
        self.0.get(list)?.get(code)
    }
}

/// The codes that a parser found in no list, by list name and code.
#[derive(Debug, Default)]
pub struct UnlistedCodes(BTreeMap<(String, String), Diagnostic>);

impl UnlistedCodes {
    /// Bounds the memory for a mislabelled column, which could have a new code in every row.
    const MAX_CODES: usize = 50;

    /// Counts one occurrence of `code`, with `location` as its example.
    pub fn add(&mut self, list: &str, code: &str, location: impl Display) {
        if let Some(cases) = self.get_or_insert((list.to_owned(), code.to_owned())) {
            cases.add(location);
        }
    }

    /// Adds the occurrences of `other`.
    pub fn merge(&mut self, other: Self) {
        for (key, other_cases) in other.0 {
            if let Some(cases) = self.get_or_insert(key) {
                cases.merge(other_cases);
            }
        }
    }

    /// Returns `None` for a new code once [`Self::MAX_CODES`] are tracked.
    fn get_or_insert(&mut self, key: (String, String)) -> Option<&mut Diagnostic> {
        let is_tracked = self.0.len() < Self::MAX_CODES || self.0.contains_key(&key);
        is_tracked.then(|| self.0.entry(key).or_default())
    }

    /// Fails with one violation for each code, which an operator can accept.
    pub fn ensure_empty(self) -> Result<(), Violations> {
        if self.0.is_empty() {
            return Ok(());
        }
        let violations = self.0.into_iter().map(|((list, code), cases)| {
            let cause = format!("the code {code:?} is not in the official list {list}");
            Violation::new(Check::Code, cause, cases).with_subject(format!("{list} {code}"))
        });
        Err(Violations(violations.collect()))
    }
}

/// Returns the label of each code in a GML dictionary.
pub(crate) fn parse_gml_dictionary(
    file: &FileEntry,
) -> tochi_formats::Result<BTreeMap<String, String>> {
    let mut xml = XmlReader::open(file)?;
    let mut codes = BTreeMap::new();
    let depth = xml.depth();
    while xml.find_descendant(depth, "Definition")? {
        let mut code = None;
        let mut label = None;
        while xml.enter_child()? {
            match xml.name() {
                "name" => code = Some(xml.read_text()?),
                "description" => label = Some(xml.read_text()?),
                _ => xml.skip_element()?,
            }
        }
        codes.extend(code.zip(label));
    }
    Ok(codes)
}
