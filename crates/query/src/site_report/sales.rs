//! Finds the real estate sales in the district of a location.

use anyhow::Result;
use tochi_geo::{Municipality, Region};
use tochi_model::layer::{KindLabel, PartitionKey, ReportSection};

use super::finder::Finder;
use super::selector::Selector;
use super::types::{DistrictSales, Finding, FindingStatus, SalesYear};
use crate::layers::sales::list_district_keys;

impl Finder<'_> {
    /// Returns the sales in `town`, which is a municipality and the name of one of its sections
    /// (machi-aza). Sales are matched by district name, so those without a position are included.
    pub(super) fn find_sales(&self, town: Option<(Municipality, String)>) -> Result<DistrictSales> {
        let layer = self.layers.get_single_layer(ReportSection::Sales)?;
        let selector = Selector::new(layer);
        let Some(release) = layer.editions.first() else {
            return Ok(DistrictSales {
                finding: Finding::create_unloaded(layer.built_in, None),
                district: None,
                years: Vec::new(),
            });
        };
        let spec = &release.manifest.spec;
        let Some((city, town_name)) = town else {
            let finding = self.create_finding(
                spec,
                selector,
                FindingStatus::CoverageUnknown,
                &[],
                Vec::new(),
            );
            return Ok(DistrictSales { finding, district: None, years: Vec::new() });
        };

        let mut loaded_digests = Vec::new();
        for partition_ref in release.partitions() {
            if partition_ref.partition().coverage.contains(&Region::Code(city)) {
                loaded_digests.push((
                    partition_ref,
                    self.layers.reader.load_sales_digest(partition_ref, city)?,
                ));
            }
        }
        let digests: Vec<_> = loaded_digests
            .iter()
            .filter_map(|(partition_ref, digest)| Some((*partition_ref, digest.as_ref().as_ref()?)))
            .collect();
        let district_key = list_district_keys(&town_name)
            .into_iter()
            .rfind(|key| digests.iter().any(|(_, digest)| digest.districts.contains_key(key)));

        let mut years = Vec::new();
        let mut partitions = Vec::new();
        let mut sources = Vec::new();
        for &(partition_ref, digest) in &digests {
            let statistics_by_kind =
                district_key.as_ref().and_then(|key| digest.districts.get(key));
            // If no year has the district, every year's files are the evidence for that.
            if statistics_by_kind.is_some() || district_key.is_none() {
                partitions.push(partition_ref);
                sources.extend(digest.files.iter().cloned());
            }
            let year = PartitionKey::new(&partition_ref.partition().key).sales_year()?;
            let Some(statistics_by_kind) = statistics_by_kind else { continue };
            for (kind_index, KindLabel { kind, label, label_ja }) in
                spec.about.kinds.iter().enumerate()
            {
                let Some(&(sales, median_price_yen, median_price_yen_m2)) =
                    statistics_by_kind.get(kind)
                else {
                    continue;
                };
                let sales_year = SalesYear {
                    kind: kind.clone(),
                    label: label.clone(),
                    label_ja: label_ja.clone(),
                    year,
                    sales,
                    median_price_yen,
                    median_price_yen_m2,
                };
                years.push((kind_index, sales_year));
            }
        }
        years.sort_by_key(|(kind_index, sales_year)| (*kind_index, sales_year.year));

        // The English edition of the data has romanized district names, which never match a town's.
        let is_romanized = |name: &String| !name.is_empty() && name.is_ascii();
        let status = if district_key.is_some() {
            FindingStatus::Found
        } else if partitions.is_empty() {
            FindingStatus::NotCovered
        } else if digests.iter().any(|(_, digest)| digest.districts.keys().any(is_romanized)) {
            FindingStatus::CoverageUnknown
        } else {
            FindingStatus::Outside
        };
        Ok(DistrictSales {
            finding: self.create_finding(spec, selector, status, &partitions, sources),
            district: Some(strip_chome(&town_name).into()),
            years: years.into_iter().map(|(_, sales_year)| sales_year).collect(),
        })
    }
}

/// Removes a suffix such as `三丁目` from the name of a machi-aza.
fn strip_chome(town_name: &str) -> &str {
    let Some(with_number) = town_name.strip_suffix("丁目") else { return town_name };
    with_number
        .trim_end_matches(|last: char| last.is_numeric() || "一二三四五六七八九十".contains(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_number_of_a_chome_is_stripped() {
        assert_eq!(strip_chome("本町三丁目"), "本町");
        assert_eq!(strip_chome("本町12丁目"), "本町");
        assert_eq!(strip_chome("四万十"), "四万十");
    }
}
