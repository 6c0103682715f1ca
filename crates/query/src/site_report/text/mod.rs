//! The wording of a report, which the HTML, the Markdown and the spreadsheet share.

mod feature;
mod finding;
mod report;
mod template;

pub use self::feature::Stratum;
pub(crate) use self::finding::describe_source_limits;
pub use self::report::Section;
pub(crate) use self::report::describe_not_assessed;
