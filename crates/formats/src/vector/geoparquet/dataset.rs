//! Interprets the path of a file that is one part of a dataset, as DuckDB, pyarrow and Spark write it.

use percent_encoding::percent_decode_str;

use crate::{Text, Value};

/// Iterates over the keys and values of the leading `key=value` names in `directories`.
fn iter_partitions<'a>(
    directories: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    directories.map_while(|name| name.split_once('=').filter(|(key, _)| !key.is_empty()))
}

/// Returns the Hive partition columns, whose values are only in the names of the file's `directories`.
/// These are ordered from the innermost.
pub(super) fn parse_partition_columns(directories: &[&str]) -> Vec<(Text, Value)> {
    let decode = |text: &str| Text::from(percent_decode_str(text).decode_utf8_lossy());
    let parse_value = |text: &str| match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => Value::Int(number),
        _ if ["__HIVE_DEFAULT_PARTITION__", "NULL"].contains(&text) => Value::Null,
        _ => Value::Text(decode(text)),
    };
    let mut columns: Vec<_> = iter_partitions(directories.iter().copied())
        .map(|(key, value)| (decode(key), parse_value(value)))
        .collect();
    columns.reverse();
    columns
}

/// Returns the name of the dataset's directory if the file `stem` is a part of one, or else `stem`.
pub(super) fn get_layer_name<'a>(stem: &'a str, directories: &[&'a str]) -> &'a str {
    let partition_count = iter_partitions(directories.iter().copied()).count();
    // A name such as `data_2024` has a year, and not the number of a part.
    let is_numbered_part = match stem.split_at_checked(5) {
        Some(("part-" | "part.", rest)) => rest.starts_with(|first: char| first.is_ascii_digit()),
        Some(("data_", rest)) => rest.parse::<u8>().is_ok(),
        _ => false,
    };
    match directories.get(partition_count) {
        Some(directory) if !directory.is_empty() && (partition_count > 0 || is_numbered_part) => {
            directory.trim_end_matches(".parquet")
        }
        _ => stem,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_value_is_a_number_only_if_it_is_formatted_as_one() {
        let directories = ["a=NULL", "name=%E9%A4%A8", "code=01", "year=2024", "sites", "x=1"];
        let expected = [
            ("year", Value::Int(2024)),
            ("code", "01".into()),
            ("name", "館".into()),
            ("a", Value::Null),
        ];
        assert_eq!(
            parse_partition_columns(&directories),
            expected.map(|(key, value)| (Text::from(key), value))
        );
    }

    #[test]
    fn only_a_part_of_a_dataset_is_named_after_its_directory() {
        assert_eq!(get_layer_name("a1b2-0", &["year=2024", "sites"]), "sites");
        assert_eq!(get_layer_name("part-00000", &["sites.parquet"]), "sites");
        assert_eq!(get_layer_name("data_2024", &["sites"]), "data_2024");
    }
}
