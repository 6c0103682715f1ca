//! Public registers: official lists of buildings that are published as one table of names and addresses.

use anyhow::{Result, ensure};
use tochi_formats::table::text_table::{self, EXTENSIONS};
use tochi_geo::{Bounds, Municipality};
use tochi_model::{Check, Source};

use super::operator_sheet::has_mapping_file;
use crate::http::{DownloadSpec, FetchSettings, Probe, Request};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::probes;
use crate::source::{DownloadPlan, FileProbe, PlanContext, RegistrySource};
use crate::tables::{self, classify_heading, create_header_predicate, read_building_entries};

/// Tokyo's register of green-building plans (建築物環境計画書).
pub static GREEN_BUILDINGS: PublicRegister = PublicRegister {
    source: Source::Green,
    url_setting: "green_url",
    required_headings: &["建物番号", "建物名", "所在地", "届出状況"],
    optional_headings: &["地域", "延べ面積", "工事完了年月", "用途", "UA値/BPI", "BEI"],
};

/// The condominiums with a certified management plan (管理計画認定マンション).
pub static CERTIFIED_CONDOMINIUMS: PublicRegister = PublicRegister {
    source: Source::Mankan,
    url_setting: "mankan_url",
    required_headings: &["認定日", "マンション名", "所在地"],
    optional_headings: &["認定コード"],
};

/// A register, which is detected by its headings without their parenthesized parts.
pub struct PublicRegister {
    source: Source,
    /// The setting that has the URL of the table.
    url_setting: &'static str,
    required_headings: &'static [&'static str],
    optional_headings: &'static [&'static str],
}

impl PublicRegister {
    /// Every value of a register is published, and a private spreadsheet can have some of the same
    /// headings. So a table must have all required headings, and none that the register lacks.
    fn matches_headings(&self, headings: &[String]) -> bool {
        let is_known = |heading: &str| {
            heading.is_empty()
                || self.required_headings.contains(&heading)
                || self.optional_headings.contains(&heading)
        };
        self.required_headings
            .iter()
            .all(|required| headings.iter().any(|heading| heading == required))
            && headings.iter().all(|heading| is_known(heading))
    }

    fn plan_download(&self, settings: &FetchSettings) -> Result<DownloadSpec> {
        let url = settings.get_endpoint_url(self.url_setting)?;
        // The format is in the path or in the query, as in `list.csv` or `export?format=csv`.
        let path_suffix = url.path().rsplit('.').take(1).map(str::to_lowercase);
        let extension = path_suffix
            .chain(url.query_pairs().map(|(_, value)| value.to_lowercase()))
            .find_map(|word| EXTENSIONS.into_iter().find(|extension| *extension == word))
            .unwrap_or("html");
        let name = format!("{}.{extension}", self.source.name());
        let request = Request::new(self.source, self.url_setting, "", name);
        Ok(DownloadSpec { is_complete: true, ..request.into() })
    }
}

impl RegistrySource for PublicRegister {
    fn source(&self) -> Source {
        self.source
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        let file = document.main_file();
        let tables = text_table::read_tables(file, create_header_predicate(&classify_heading))?;
        let mut result = ParseResult::default();
        let entries =
            read_building_entries(&tables, &classify_heading, &mut result).ok_or_else(|| {
                file.error(
                    "the file has no table with a column of names, such as 建物名 or マンション名",
                )
                .with_check(Check::Column)
            })?;
        let check = if entries.is_empty() { Check::Empty } else { Check::Column };
        ensure!(
            entries.iter().any(|entry| entry.address.is_some()),
            file.error("the file has no row with an address under 所在地").with_check(check)
        );
        for entry in entries {
            let id = entry.compute_id();
            result.records.push(entry.into_record(self.source, &id, |_| true));
        }
        result.row_count = result.records.len();
        Ok(result)
    }

    fn reader_version(&self) -> u32 {
        tables::READER_VERSION
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        // A table with a mapping is the operator's private one, whatever its headings.
        if !tables::has_table_extension(probe.file) || has_mapping_file(probe.file) {
            return Ok(None);
        }
        if let Some(requested @ (Source::Green | Source::Mankan)) = probe.requested_source {
            return Ok(probe.accept_if(requested == self.source));
        }
        let tables = probe.read_table_headings();
        let is_match =
            !tables.is_empty() && tables.iter().all(|headings| self.matches_headings(headings));
        Ok(probe.accept_if(is_match))
    }

    fn accepts_complete_flag(&self) -> bool {
        true
    }

    fn find_missing_setting(&self, settings: &FetchSettings) -> Option<&'static str> {
        settings.get_endpoint_url(self.url_setting).is_err().then_some(self.url_setting)
    }

    fn plan_requests(&self, context: &PlanContext<'_>, plan: &mut DownloadPlan) -> Result<()> {
        plan.add_watched(self.plan_download(context.client.settings)?);
        Ok(())
    }

    fn plan_probes(&self, settings: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        let register =
            if self.source == Source::Green { &GREEN_BUILDINGS } else { &CERTIFIED_CONDOMINIUMS };
        let spec = self.plan_download(settings)?;
        Ok(vec![probes::expect_records(self.source.name(), register, [spec])])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_with_extra_or_missing_heading_is_not_the_register() {
        let matches = |headings: &str| {
            let headings: Vec<_> = headings.split(' ').map(String::from).collect();
            CERTIFIED_CONDOMINIUMS.matches_headings(&headings)
        };
        assert!(matches("認定コード 認定日 マンション名 所在地"));
        assert!(!matches("認定日 マンション名 所在地 所有者"));
        assert!(!matches("マンション名 所在地"));
    }
}
