//! Counts the hazard, zoning and survey values that are left unknown. None of them holds a dataset.

use std::fmt::Display;

use tochi_model::{Diagnostics, Field, Lang};

/// Adds the diagnostics of one building.
pub struct UnknownValues<'a> {
    /// The building's record key.
    pub key: &'a str,
    pub diagnostics: &'a mut Diagnostics,
}

impl UnknownValues<'_> {
    /// Counts `text`, which is the `property` of a value of `field`.
    pub fn add(&mut self, property: &str, field: Field, cause: &str, text: impl Display) {
        let message =
            [property, " of \"", field.label(Lang::En), "\" left unknown: ", cause].concat();
        self.diagnostics.add(&message, format_args!("\"{text}\" in {}", self.key));
    }

    /// Counts a `code` that is not in a list that all datasets share.
    pub fn add_nonstandard_code(&mut self, property: &str, field: Field, code: &str) {
        self.add(property, field, "a code that is not in the official list", code);
    }

    /// Counts a `code` whose list differs between datasets, and is missing or lacks the code.
    pub fn add_unlisted_code(&mut self, property: &str, field: Field, code: &str) {
        let cause =
            "the dataset's list in codelists/ lacks the code, or was not ingested with the file";
        self.add(property, field, cause, code);
    }
}
