//! The description of an official code list whose codes are built into the program.

use crate::http::Request;
use crate::parse::CodeMeaning;
use crate::recipe::DataSource;

/// An official code list of a registry source or a layer.
pub struct CodeList {
    /// Such as `plateau/use`.
    pub name: String,
    pub source: DataSource,
    /// The codes that the parser knows without any addition.
    pub built_in: Vec<String>,
    /// The classes that a code can stand for, each as its name and its Japanese name.
    pub classes: Vec<[String; 2]>,
    /// The request for the publisher's current version of the list.
    pub official_request: Option<Request>,
}

impl CodeList {
    /// Parses `word` as a class in either language, or as the word for "unknown", which gives
    /// `Some(None)`. Returns `None` for any other word.
    pub fn parse_meaning(&self, word: &str) -> Option<CodeMeaning> {
        let is_named =
            |names: &&[String; 2]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
        if let Some([name, _]) = self.classes.iter().find(is_named) {
            return Some(Some(name.clone()));
        }
        (word == "不明" || word.eq_ignore_ascii_case("unknown")).then_some(None)
    }
}
