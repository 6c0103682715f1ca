//! Summarizes real estate sales by district. Each year's summary (digest) is stored beside the file with
//! that year's sales, so that a report does not have to read the rows of a whole prefecture.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tochi_address::AddressKey;
use tochi_formats::Feature;
use tochi_model::Citation;
use tochi_model::layer::{AREA_CODE, KIND, PAYLOAD};

use super::source_file::SourceFile;

/// The number of sales, their median price, and their median price per square metre, in yen.
pub type SalesStatistics = (u64, Option<i64>, Option<i64>);

/// The sales of one municipality in one year.
#[derive(Default, Serialize, Deserialize)]
pub struct SalesDigest {
    /// The files that the sales came from.
    pub files: Vec<Arc<SourceFile>>,
    /// The statistics by normalized district name, and then by kind.
    pub districts: BTreeMap<String, BTreeMap<String, SalesStatistics>>,
}

/// Returns the normalized names that the sales data may use for the district of `machi_aza`, the most
/// specific last. The census subdivides some districts, as in 大字結城字浦町 and 結城（浦町）.
pub fn list_district_keys(machi_aza: &str) -> BTreeSet<String> {
    let name = machi_aza.strip_prefix("大字").unwrap_or(machi_aza);
    let parent_name = name.split(['字', '（', '(']).next().filter(|prefix| !prefix.is_empty());
    [name]
        .into_iter()
        .chain(parent_name)
        .map(|name| AddressKey::from_address(name).locality)
        .collect()
}

/// Returns the price of `sale`, and its price per square metre. Land with a house has no unit price,
/// because its price includes the building and its area does not.
pub fn get_prices(sale: &Feature) -> (Option<f64>, Option<f64>) {
    let area = sale
        .get_number("area_m2")
        .filter(|&area| area > 0.0 && sale.get_text("property_type") != Some("built_land"));
    let price = sale.get_number("price_yen");
    (price, price.zip(area).map(|(price, area)| price / area))
}

/// Returns the median of `numbers`, rounded to an integer, or `None` if there are none.
pub fn compute_median(mut numbers: Vec<f64>) -> Option<i64> {
    numbers.sort_by(f64::total_cmp);
    let upper = numbers.get(numbers.len() / 2)?;
    Some(upper.midpoint(numbers[(numbers.len() - 1) / 2]).round() as i64)
}

/// Summarizes one year's `sales` by municipality code. `citations` has the files that they came from.
pub fn compute_digests<'a>(
    sales: &'a [Feature],
    citations: impl Iterator<Item = &'a Citation>,
) -> BTreeMap<&'a str, SalesDigest> {
    // Normalizing a name is slow, so the sales are first grouped by their raw spelling.
    let mut prices_by_spelling = FxHashMap::<_, Vec<_>>::default();
    let mut cited_payloads = BTreeSet::new();
    for sale in sales {
        let get_text = |name| sale.get_text(name).unwrap_or_default();
        prices_by_spelling
            .entry([AREA_CODE, "district", KIND].map(get_text))
            .or_default()
            .push(get_prices(sale));
        cited_payloads.insert([AREA_CODE, PAYLOAD].map(get_text));
    }
    let mut prices_by_district = BTreeMap::<_, Vec<_>>::new();
    for ([city, name, kind], prices) in prices_by_spelling {
        let district = AddressKey::from_address(name).locality;
        prices_by_district.entry((city, district, kind)).or_default().extend(prices);
    }
    let mut digests = BTreeMap::<_, SalesDigest>::new();
    for ((city, district, kind), prices) in prices_by_district {
        let statistics = (
            prices.len() as u64,
            compute_median(prices.iter().filter_map(|&(price, _)| price).collect()),
            compute_median(prices.iter().filter_map(|&(_, unit_price)| unit_price).collect()),
        );
        let districts = &mut digests.entry(city).or_default().districts;
        districts.entry(district).or_default().insert(kind.into(), statistics);
    }
    let files: BTreeMap<_, _> = citations
        .map(SourceFile::from)
        .map(|file| (file.payload.clone(), Arc::new(file)))
        .collect();
    for [city, payload] in cited_payloads {
        digests.entry(city).or_default().files.extend(files.get(payload).cloned());
    }
    digests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_the_midpoint() {
        assert_eq!(compute_median(vec![40.0, 10.0, 20.0, 1000.0]), Some(30));
        assert_eq!(compute_median(vec![7.0]), Some(7));
        assert_eq!(compute_median(Vec::new()), None);
    }
}
