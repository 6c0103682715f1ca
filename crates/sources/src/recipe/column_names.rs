//! Derives the names of a series' columns for each year, from the name that a recipe gives.

/// In a column name, stands for the Japanese era and year, as in `R06`.
const ERA_PLACEHOLDER: &str = "{era}";

/// The initial of each era with its first and its last year, the newest first. Two eras share a year.
const ERAS: [(char, u16, u16); 3] = [('R', 2019, u16::MAX), ('H', 1989, 2019), ('S', 1926, 1989)];

/// Returns the possible names of the column for `year`, given the `name` for `first_year`. For example,
/// `L01_062` becomes `L01_064` two years later.
pub(crate) fn list_column_spellings(name: &str, first_year: u16, year: u16) -> Vec<String> {
    if name.contains(ERA_PLACEHOLDER) {
        let spellings = list_era_spellings(year).into_iter();
        return spellings.map(|era_year| name.replace(ERA_PLACEHOLDER, &era_year)).collect();
    }
    if year == first_year {
        return vec![name.into()];
    }
    vec![advance_column_number(name, year - first_year)]
}

/// Adds `offset` to the number that ends `name`, and keeps its width.
pub(crate) fn advance_column_number(name: &str, offset: u16) -> String {
    let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
    let digits = name.strip_prefix(prefix).unwrap_or_default();
    let number = u64::from(digits.parse::<u32>().unwrap_or_default()) + u64::from(offset);
    format!("{prefix}{number:0width$}", width = digits.len())
}

/// Returns the ways to write `year` by its era, such as `R01`, `R1`, `R元` and `H31`.
fn list_era_spellings(year: u16) -> Vec<String> {
    let mut spellings = Vec::new();
    for (initial, first_year, last_year) in ERAS {
        if !(first_year..=last_year).contains(&year) {
            continue;
        }
        let number = year - first_year + 1;
        spellings.push(format!("{initial}{number:02}"));
        if number < 10 {
            spellings.push(format!("{initial}{number}"));
        }
        if number == 1 {
            spellings.push(format!("{initial}元"));
        }
    }
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_has_the_spellings_of_each_era_that_includes_it() {
        assert_eq!(list_column_spellings("価格{era}", 1983, 1983), ["価格S58"]);
        assert_eq!(list_column_spellings("{era}", 1983, 2019), ["R01", "R1", "R元", "H31"]);
    }

    #[test]
    fn a_numbered_column_advances_by_one_each_year() {
        assert_eq!(list_column_spellings("L01_062", 1983, 2024), ["L01_103"]);
    }
}
