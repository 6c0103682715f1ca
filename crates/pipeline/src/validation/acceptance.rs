//! The subjects (keys) under which operators accept violations, and the check of redistribution terms.

use tochi_model::{Check, Diagnostic, Source};
use tochi_sources::Violation;
use tochi_store::sha256;

/// Returns the key of an acceptance that applies to `check` and exactly these `parts`, such as
/// payload hashes. Keys are stored, so their format must not change.
pub fn build_subject(check: Check, parts: &[&str]) -> String {
    format!("{} {}", check.stored_key(), sha256(parts.join("\n")))
}

/// Returns the violation for data of `source_name` that has the restrictive `terms`.
pub fn build_terms_violation(source_name: &str, terms: &str) -> Violation {
    let cause = format!("the terms of {source_name} may restrict redistribution: {terms}");
    Violation::new(Check::Terms, cause, Diagnostic::default())
        .with_subject(build_subject(Check::Terms, &[source_name, terms]))
}

/// Returns a violation if the terms of `source` restrict redistribution.
pub fn check_source_terms(source: Source) -> Option<Violation> {
    if !source.is_restricted() {
        return None;
    }
    let terms = source.terms();
    Some(build_terms_violation(source.name(), &format!("{} ({})", terms.licence, terms.home)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subject_has_the_stored_format() {
        assert_eq!(build_subject(Check::Loss, &["a", "b"]), format!("Loss {}", sha256("a\nb")));
    }

    #[test]
    fn changed_terms_need_a_new_acceptance() {
        let [old, new] = ["old", "new"].map(|terms| build_terms_violation("flood", terms).subject);
        assert_ne!(old, new);
    }
}
