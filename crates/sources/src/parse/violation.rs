//! Failed validation checks. A violation puts its unit, the files that are admitted together, on hold:
//! they stay unpublished until the input is corrected or an operator accepts it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use tochi_model::{Check, Diagnostic, InputError};

/// One failed check, with the cases that failed it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Violation {
    #[serde(rename = "gate")]
    pub check: Check,
    /// What an operator can accept, such as one code. With `None`, only corrected input passes.
    pub subject: Option<String>,
    pub cause: String,
    /// The number of affected records or files, with examples.
    #[serde(flatten)]
    pub cases: Diagnostic,
}

impl Violation {
    /// Creates a violation that cannot be accepted.
    pub fn new(check: Check, cause: impl Display, cases: Diagnostic) -> Self {
        Self { check, subject: None, cause: cause.to_string(), cases }
    }

    /// Lets an operator resolve the violation by accepting `subject`.
    pub fn with_subject(self, subject: impl Display) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }

    /// Returns the violations that made a parser fail with `error`. A corrupt file has none.
    pub fn from_error(error: &anyhow::Error) -> Vec<Self> {
        if let Some(Violations(violations)) = error.downcast_ref() {
            return violations.clone();
        }
        match error.downcast_ref::<InputError>() {
            Some(error @ InputError { check: Some(check), .. }) => {
                vec![Self::new(*check, error, Diagnostic::default())]
            }
            _ => Vec::new(),
        }
    }
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cases.count == 0 {
            f.write_str(&self.cause)
        } else {
            write!(f, "{}: {}", self.cause, self.cases)
        }
    }
}

/// The error of a parser that continued after the first violation, in order to report all of them.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Violations(pub Vec<Violation>);
