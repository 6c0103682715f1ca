//! Aggregates property sales for the map into one point for each district (town) and kind of property.

use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;
use tochi_formats::{Feature, FeatureSource, Text, Value};
use tochi_model::layer::PartitionKey;
use tochi_query::layers::sales::{compute_median, get_prices};
use tochi_query::layers::{CLASS, ClassThresholds, KIND, Partition, PartitionExt};
use tochi_store::Objects;

/// The number of years that a median covers, ending with the district's last sale of that kind.
const RECENT_YEARS: i64 = 3;

/// A district's position as WKB, with its municipality and the kind of property.
type SummaryKey = (Vec<u8>, [Text; 2]);

struct Sale {
    year: i64,
    price: Option<f64>,
    price_per_m2: Option<f64>,
}

#[derive(Default)]
struct DistrictSales {
    /// The lexicographically first spelling of the district's name.
    name: Option<Text>,
    sales: Vec<Sale>,
}

/// Returns the prefecture of a sales partition, which has one year of one prefecture.
pub fn get_prefecture_code(partition: &Partition) -> &str {
    PartitionKey::new(&partition.key).region_code()
}

/// Returns one feature for each district and kind. `yearly_partitions` must be all partitions of one
/// prefecture. `thresholds` classify a feature by its median price.
pub fn summarize_prefecture<'a>(
    objects: &'a Objects,
    layer: &str,
    yearly_partitions: Vec<&'a Partition>,
    thresholds: &'a ClassThresholds,
) -> FeatureSource<'a> {
    let prefecture_code =
        yearly_partitions.first().map_or("", |partition| get_prefecture_code(partition));
    let origin = format!("prefecture {prefecture_code}");
    FeatureSource::new(layer, origin, 0, move |sink| {
        sink.assume_degrees();
        let mut districts = BTreeMap::<SummaryKey, DistrictSales>::new();
        let districts_by_year = yearly_partitions
            .par_iter()
            .map(|partition| group_by_district(&partition.open_features(objects, "")))
            .collect::<Result<Vec<_>>>()?;
        for year_districts in districts_by_year {
            for (key, year_sales) in year_districts {
                let district = districts.entry(key).or_default();
                district.name = district.name.take().into_iter().chain(year_sales.name).min();
                district.sales.extend(year_sales.sales);
            }
        }
        districts
            .into_iter()
            .try_for_each(|(key, district)| sink.push(build_summary(key, district, thresholds)))
    })
}

fn group_by_district(rows: &FeatureSource<'_>) -> Result<BTreeMap<SummaryKey, DistrictSales>> {
    let mut districts = BTreeMap::<SummaryKey, DistrictSales>::new();
    rows.for_each(|row| {
        if row.geometry.is_empty() {
            return Ok(());
        }
        let get_text = |field| Text::from(row.get_text(field).unwrap_or_default());
        let name = get_text("district");
        let municipality_and_kind = ["municipality", KIND].map(get_text);
        let (price, price_per_m2) = get_prices(&row);
        let year = row.get_number("year").unwrap_or_default() as i64;
        let district = districts.entry((row.geometry, municipality_and_kind)).or_default();
        district.name = district.name.take().into_iter().chain([name]).min();
        district.sales.push(Sale { year, price, price_per_m2 });
        Ok(())
    })?;
    Ok(districts)
}

fn build_summary(
    (geometry, [municipality, kind]): SummaryKey,
    DistrictSales { name, sales }: DistrictSales,
    thresholds: &ClassThresholds,
) -> Feature {
    let last_year = sales.iter().map(|sale| sale.year).max().unwrap_or_default();
    let recent: Vec<_> = sales.iter().filter(|sale| sale.year > last_year - RECENT_YEARS).collect();
    let price = compute_median(recent.iter().filter_map(|sale| sale.price).collect());
    let price_per_m2 = compute_median(recent.iter().filter_map(|sale| sale.price_per_m2).collect());
    let properties = [
        (KIND, Value::Text(kind)),
        ("municipality", Value::Text(municipality)),
        ("district", name.as_deref().into()),
        ("sales", (sales.len() as i64).into()),
        ("recent_from", recent.iter().map(|sale| sale.year).min().into()),
        ("recent_to", last_year.into()),
        ("recent_sales", (recent.len() as i64).into()),
        ("median_price_yen", price.into()),
        ("median_price_yen_m2", price_per_m2.into()),
        ("position", "estimated".into()),
        (CLASS, price.and_then(|price| thresholds.classify(price as f64)).into()),
    ];
    Feature {
        geometry,
        properties: properties.map(|(name, value)| (Text::const_new(name), value)).into(),
        ..Feature::default()
    }
}
