//! Parses HTML documents and their tables, within the size limits.

use anyhow::{Result, anyhow, ensure};
use scraper::{ElementRef, Html, Selector};

use super::TextTable;
use super::limits::{BYTES_PER_CELL, check_cell_count};

const MAX_HTML_COLUMNS: usize = 1000;
/// The limit on element nesting. Parsing time is quadratic in the depth.
const MAX_HTML_DEPTH: usize = 10_000;

/// Parses an HTML document. Deep nesting is rejected first, since it makes the parser quadratic.
pub fn parse_html_document(html: &str) -> Result<Html> {
    /// The elements whose end tag is forbidden or optional, so that their start tags do not indicate depth.
    const UNCOUNTED_ELEMENTS: [&str; 19] = [
        "area", "br", "col", "dd", "dt", "hr", "img", "input", "li", "link", "meta", "option", "p",
        "source", "tbody", "td", "th", "tr", "wbr",
    ];
    let mut depth = 0usize;
    for tag in html.split('<').skip(1) {
        let (is_end_tag, rest) = tag.strip_prefix('/').map_or((false, tag), |rest| (true, rest));
        let name = rest
            .split(|character: char| !character.is_ascii_alphanumeric())
            .next()
            .unwrap_or_default();
        if name.starts_with(char::is_alphabetic)
            && !UNCOUNTED_ELEMENTS.iter().any(|element| element.eq_ignore_ascii_case(name))
        {
            depth = if is_end_tag { depth.saturating_sub(1) } else { depth + 1 };
            ensure!(
                depth <= MAX_HTML_DEPTH,
                "over {MAX_HTML_DEPTH} HTML elements are open at once"
            );
        }
    }
    Ok(Html::parse_document(html))
}

/// Returns the cell texts of every `<table>` in `html`, with `colspan` and `rowspan` expanded.
///
/// ```
/// use tochi_formats::table::text_table::parse_html_tables;
///
/// let tables = parse_html_tables("<table><tr><td colspan=2>a<td>b</table>").unwrap();
/// let (_row_number, cells) = &tables[0][0];
/// assert_eq!(*cells, ["a", "a", "b"]);
/// ```
pub fn parse_html_tables(html: &str) -> Result<Vec<TextTable>> {
    let document = parse_html_document(html)?;
    let selector = Selector::parse("table").map_err(|error| anyhow!("{error}"))?;
    let mut cell_count = 0;
    document.select(&selector).map(|table| parse_table(table, &mut cell_count)).collect()
}

/// Parses one `<table>`, and adds its cells to the document's `cell_count`.
fn parse_table(table: ElementRef<'_>, cell_count: &mut usize) -> Result<TextTable> {
    let rows: Vec<_> = table
        .child_elements()
        .flat_map(|section| section.child_elements())
        .filter(|row| row.value().name() == "tr")
        .collect();
    let mut grid = vec![Vec::<Option<String>>::new(); rows.len()];
    for (row_index, row) in rows.iter().enumerate() {
        for cell in row.child_elements().filter(|cell| matches!(cell.value().name(), "td" | "th")) {
            let get_span = |name| {
                cell.attr(name).and_then(|span| span.trim().parse().ok()).unwrap_or(1usize).max(1)
            };
            // Skip the columns that a `rowspan` from above has filled.
            let start =
                grid[row_index].iter().position(Option::is_none).unwrap_or(grid[row_index].len());
            let end = start + get_span("colspan").min(MAX_HTML_COLUMNS);
            let text = cell.text().collect::<String>();
            for cells in grid[row_index..].iter_mut().take(get_span("rowspan")) {
                // Count the padding before this cell, and then each copy of the cell with its text.
                *cell_count += start.saturating_sub(cells.len());
                *cell_count += (end - start) * (1 + text.len() / BYTES_PER_CELL);
                check_cell_count(*cell_count)?;
                ensure!(end <= MAX_HTML_COLUMNS, "a table has over {MAX_HTML_COLUMNS} columns");
                cells.resize(cells.len().max(end), None);
                cells[start..end].fill(Some(text.trim().to_owned()));
            }
        }
    }
    let texts =
        grid.into_iter().map(|cells| cells.into_iter().map(Option::unwrap_or_default).collect());
    Ok((1..).zip(texts).collect())
}

/// Returns the text of an HTML fragment on one line, with whitespace collapsed.
pub fn extract_html_text(html: &str) -> Result<String> {
    let text: String = parse_html_document(html)?.root_element().text().collect();
    Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
}
