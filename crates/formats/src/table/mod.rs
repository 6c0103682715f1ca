//! Tabular formats without geometry: CSV, dBASE, xlsx and HTML tables.

pub(crate) mod cell;
pub mod csv;
pub mod datum;
pub mod dbf;
pub(crate) mod formula;
mod html;
mod limits;
mod number_format;
pub mod spreadsheet;
pub mod text_table;
pub(crate) mod xlsx;

/// A row's number in its file, for messages, and the text of its cells.
pub type TextRow = (u64, Vec<String>);
/// A table whose cells are all text.
pub type TextTable = Vec<TextRow>;
