//! Annual securities reports on EDINET, the Financial Services Agency's filing system: the properties of
//! J-REITs, and the major facilities of companies. Each filing is admitted separately, as one unit, and
//! its filer can correct or withdraw it.

mod listing;
mod xbrl;

use anyhow::Result;
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, Municipality};
use tochi_model::{Instant, Source, sha256};

use self::listing::{build_listing_request, get_today_in_japan, list_filings};
use crate::http::{Client, Credential, DownloadBatch, FetchSettings, Probe, RequestPolicy};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::source::{
    DetectedInput, DownloadPlan, FileProbe, PlanContext, RegistrySource, SourceUpdate, SourceWatch,
    UpdateState, count_days_since, format_names,
};
use crate::{probes, tables};

/// The reports of real-estate investment trusts.
pub static JREIT: Filings = Filings {
    source: Source::Jreit,
    taxonomy_prefix: "jpsps_cor",
    ordinance_code: "030",
    form_code: "07B000",
};

/// The reports of companies.
pub static COMPANIES: Filings = Filings {
    source: Source::Edinet,
    taxonomy_prefix: "jpcrp_cor",
    ordinance_code: "010",
    form_code: "030000",
};

/// The number of leading bytes of an XBRL instance that contain its namespace declarations.
const NAMESPACE_BYTES: u64 = 16 << 10;

/// One form of annual report.
pub struct Filings {
    source: Source,
    /// The XBRL taxonomy that the report declares. An auditor's report declares another.
    taxonomy_prefix: &'static str,
    /// With `form_code`, identifies the form in EDINET's listings.
    ordinance_code: &'static str,
    form_code: &'static str,
}

impl RegistrySource for Filings {
    fn source(&self) -> Source {
        self.source
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        xbrl::read_filing(self.source, document.main_file())
    }

    fn reader_version(&self) -> u32 {
        tables::READER_VERSION
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        let is_match = probe.file.has_extension("xbrl")
            && probe.file.read_head_text(NAMESPACE_BYTES)?.contains(self.taxonomy_prefix);
        Ok(probe.accept_if(is_match))
    }

    fn annotate_input(&self, input: &mut DetectedInput, _is_named_directly: bool) {
        input.is_complete = true;
    }

    fn find_missing_setting(&self, settings: &FetchSettings) -> Option<&'static str> {
        settings.edinet_key.is_none().then_some("edinet_key")
    }

    /// One listing has the reports of every form, so the first selected form plans for all of them.
    fn plan_separate_requests(
        &self,
        context: &PlanContext<'_>,
        plan: &mut DownloadPlan,
    ) -> Result<()> {
        let mut forms = vec![&JREIT, &COMPANIES];
        forms.retain(|form| context.selected.contains(&form.source));
        if forms.first().is_none_or(|first| first.source != self.source) {
            return Ok(());
        }
        let days = context.client.settings.edinet_days.0;
        match list_filings(context.client, &forms, days, context.on_listed) {
            Ok(filings) => {
                plan.batches.extend(filings.downloads.into_iter().map(DownloadBatch::from));
                plan.withdrawn_units.extend(filings.withdrawn_names);
                plan.watches.extend(forms.iter().map(|form| SourceWatch::Filings(form.source)));
            }
            // An update check lists only the days since its watch, so a failed listing saves none.
            Err(error) => {
                let names: Vec<_> = forms.iter().map(|form| form.source.name()).collect();
                plan.add_error(&names.join(" and "), &error);
            }
        }
        Ok(())
    }

    fn plan_probes(&self, _: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        let request = build_listing_request(get_today_in_japan());
        Ok(vec![probes::expect_json_members("EDINET", request, &["/results"])])
    }

    fn request_policy<'a>(&self, settings: &'a FetchSettings) -> RequestPolicy<'a> {
        let key = settings.edinet_key.as_ref();
        RequestPolicy {
            credential: key.map(|key| Credential::QueryParameter("Subscription-Key", key)),
            ..RequestPolicy::default()
        }
    }

    fn is_document_member(&self, member: &FileEntry) -> bool {
        member.has_extension("xbrl") && member.ancestors().next() == Some("PublicDoc")
    }

    /// Lists the days since the last check, and all `edinet_days` only if those show a change.
    fn check_updates(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        watches: Vec<(SourceWatch, Instant)>,
    ) -> Result<Vec<SourceUpdate>> {
        let max_days = client.settings.edinet_days.0;
        // Two more days cover the partial days at both ends.
        let days = watches
            .last()
            .map_or(max_days, |&(_, saved_at)| max_days.min(count_days_since(saved_at) as u32 + 2));
        let (mut update, has_corrections) = self.find_update(client, state, days)?;
        if days < max_days && (update.is_some() || has_corrections) {
            (update, _) = self.find_update(client, state, max_days)?;
        }
        let watches = vec![SourceWatch::Filings(self.source)];
        let Some(update) = update else {
            state.save_watches(&watches)?;
            return Ok(Vec::new());
        };
        Ok(vec![SourceUpdate { watches, ..update }])
    }

    fn can_withdraw_units(&self) -> bool {
        true
    }

    fn has_many_small_units(&self) -> bool {
        true
    }
}

impl Filings {
    /// Returns the new and withdrawn filings of the last `days`, and whether any filing was corrected.
    fn find_update(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        days: u32,
    ) -> Result<(Option<SourceUpdate>, bool)> {
        let filings = list_filings(client, &[self], days, &|_, _| ())?;
        let admitted = state.list_admitted_units(self.source, &filings.withdrawn_names)?;
        let batches = filings.downloads.into_iter().map(DownloadBatch::from).collect();
        let mut update = state.find_new_files(self.source.name(), batches)?;
        let mut withdrawn_names = Vec::new();
        let mut parts = Vec::new();
        for name in filings.withdrawn_names {
            let part = format!("withdrawn {name}");
            if admitted.contains(&name) && !state.is_rejected(&part)? {
                parts.push(part);
                withdrawn_names.push(name);
            }
        }
        if !withdrawn_names.is_empty() {
            let update = update
                .get_or_insert_with(|| SourceUpdate::new(Vec::new(), self.source.name().into()));
            update.parts.extend(parts);
            update.key = sha256(update.parts.join("\n"));
            update.summary = format!(
                "{}; withdrawn filings: {}",
                update.summary,
                format_names(&withdrawn_names)
            );
            update.withdrawn_filings = withdrawn_names;
        }
        Ok((update, filings.has_corrections))
    }
}
