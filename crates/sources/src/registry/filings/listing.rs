//! Finds each filer's newest annual report through EDINET's API, which lists filings only by day.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use tochi_model::Source;

use super::Filings;
use crate::http::{Client, DownloadSpec, Request, encode_query};

const ANNUAL_REPORT_TYPE: &str = "120";
const CORRECTION_TYPE: &str = "130";
/// The withdrawal status of a notice that withdraws its parent.
const WITHDRAWS_PARENT: &str = "1";
/// The withdrawal status of a filing that has been withdrawn.
const WITHDRAWN: &str = "2";
/// The legal status of a filing that can no longer be downloaded.
const EXPIRED: &str = "0";

#[derive(Deserialize)]
struct DailyListing {
    results: Vec<Filing>,
}

/// An entry of a daily listing. Most fields are null once the filing is withdrawn.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filing {
    #[serde(rename = "docID")]
    id: String,
    #[serde(rename = "parentDocID")]
    parent_id: Option<String>,
    edinet_code: Option<String>,
    fund_code: Option<String>,
    ordinance_code: Option<String>,
    form_code: Option<String>,
    doc_type_code: Option<String>,
    period_end: Option<String>,
    withdrawal_status: Option<String>,
    legal_status: Option<String>,
}

impl Filing {
    fn has_type(&self, type_code: &str) -> bool {
        self.doc_type_code.as_deref() == Some(type_code)
    }

    fn has_form(&self, form: &Filings) -> bool {
        self.ordinance_code.as_deref() == Some(form.ordinance_code)
            && self.form_code.as_deref() == Some(form.form_code)
    }

    fn plan_download(&self, source: Source) -> DownloadSpec {
        let path = format!("documents/{}?type=1", self.id);
        let request = Request::new(source, "edinet_url", path, format_file_name(&self.id));
        DownloadSpec { is_complete: true, is_immutable: true, ..request.into() }
    }
}

/// The result of [`list_filings`].
pub struct FilingList {
    /// Each filer's newest report, followed by its corrections in order.
    pub downloads: Vec<DownloadSpec>,
    /// The unit names of the withdrawn filings.
    pub withdrawn_names: Vec<String>,
    /// Whether any filing was corrected, possibly one from before the listed days.
    pub has_corrections: bool,
}

pub fn get_today_in_japan() -> Date {
    Offset::constant(9).to_datetime(Timestamp::now()).date()
}

/// Returns the request for the list of the filings of `date`.
pub fn build_listing_request(date: Date) -> Request {
    let query = encode_query(&[("date", &date.to_string()), ("type", "2")]);
    Request::new(Source::Edinet, "edinet_url", format!("documents.json{query}"), "documents.json")
}

fn format_file_name(id: &str) -> String {
    format!("{id}.zip")
}

/// Lists the reports of `forms` in the last `days`. Calls `on_listed` after each day with the number of
/// days done and their total.
pub fn list_filings(
    client: &Client<'_>,
    forms: &[&Filings],
    days: u32,
    on_listed: &dyn Fn(u64, u64),
) -> Result<FilingList> {
    let today_in_japan = get_today_in_japan();
    let mut filings = Vec::new();
    for days_ago in 0..days {
        let date = today_in_japan.checked_sub(i64::from(days_ago).days())?;
        let listing: Option<DailyListing> = client.get_json(&build_listing_request(date))?;
        filings.extend(listing.with_context(|| format!("EDINET has no list for {date}"))?.results);
        on_listed(u64::from(days_ago) + 1, days.into());
    }
    Ok(select_newest_reports(filings, forms))
}

fn select_newest_reports(mut filings: Vec<Filing>, forms: &[&Filings]) -> FilingList {
    let withdrawn_ids: Vec<_> = filings
        .iter()
        .filter_map(|filing| match filing.withdrawal_status.as_deref()? {
            WITHDRAWS_PARENT => filing.parent_id.clone(),
            WITHDRAWN => Some(filing.id.clone()),
            _ => None,
        })
        .collect();
    filings.retain(|filing| {
        !withdrawn_ids.contains(&filing.id)
            && filing.legal_status.as_deref() != Some(EXPIRED)
            // The ID becomes a part of a URL's path.
            && filing.id.bytes().all(|byte| byte.is_ascii_alphanumeric())
    });
    filings
        .sort_by(|left, right| (&left.period_end, &left.id).cmp(&(&right.period_end, &right.id)));

    let mut newest_by_filer = BTreeMap::new();
    for report in filings.iter().filter(|filing| filing.has_type(ANNUAL_REPORT_TYPE)) {
        if let Some(form) = forms.iter().find(|form| report.has_form(form)) {
            newest_by_filer.insert((&report.edinet_code, &report.fund_code), (report, form.source));
        }
    }
    let mut downloads = Vec::new();
    for (report, source) in newest_by_filer.into_values() {
        let corrections = filings.iter().filter(|filing| {
            filing.has_type(CORRECTION_TYPE) && filing.parent_id.as_ref() == Some(&report.id)
        });
        downloads.push(report.plan_download(source));
        downloads.extend(corrections.map(|correction| correction.plan_download(source)));
    }
    FilingList {
        downloads,
        withdrawn_names: withdrawn_ids.iter().map(|id| format_file_name(id)).collect(),
        has_corrections: filings.iter().any(|filing| filing.has_type(CORRECTION_TYPE)),
    }
}
