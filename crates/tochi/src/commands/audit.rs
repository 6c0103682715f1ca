//! The command `audit`, for a data directory or for a PMTiles archive.

use std::fmt::Write;
use std::fs::File;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tochi_formats::FeatureTable;
use tochi_model::Diagnostics;
use tochi_pipeline::Stage;
use tochi_pipeline::admin::audit::{AuditReport, LayerAuditReport};
use tochi_sources::HttpAgent;
use tochi_tiles::archive::Archive;
use tochi_tiles::audit::{self, ComparisonSummary};

use super::files::inputs::{InputPath, OpenedInputs};
use crate::app::App;
use crate::cli::Audit;
use crate::output::exit_code;
use crate::output::stderr::print_error;
use crate::output::text::format_count;

const HTTP_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_hours(12);
const MAX_PRINTED_ERRORS: usize = 20;

/// Audits the archive if one is named, and otherwise the store. Any error that it finds fails the command,
/// and a result of an earlier version that it cannot prove is a partial failure.
pub fn run(args: &Audit, app: &App) -> Result<ExitCode> {
    match &args.archive {
        Some(path_or_url) => audit_archive(path_or_url, args, app).map(|()| ExitCode::SUCCESS),
        None => audit_store(args.url.as_deref(), app),
    }
}

fn audit_store(server_url: Option<&str>, app: &App) -> Result<ExitCode> {
    let store = app.open_store()?;
    let progress = app.console.create_progress();
    let report =
        tochi_pipeline::admin::audit::audit_store(&store, &app.recipes, server_url, &progress)?;
    drop(progress);
    let errors = report.list_errors();
    errors.iter().take(MAX_PRINTED_ERRORS).for_each(print_error);
    app.console.print_result(&report, format_store_report(&report)?)?;
    ensure!(
        errors.is_empty(),
        "the audit found {}; --json lists all",
        format_count(errors.len() as u64, "fault")
    );
    Ok(exit_code::from_failures(report.list_outdated().next().is_some()))
}

/// Returns the verdict on a part of the store that has no fault, but may have `outdated` files.
fn format_verdict(outdated: &[String]) -> &'static str {
    if outdated.is_empty() { "passes" } else { "is not wholly proved" }
}

fn format_store_report(report: &AuditReport) -> Result<String> {
    let mut text = format!(
        "The registry {}: {} on {}, against {} read again from {}.",
        if report.registry.errors.is_empty() { format_verdict(&report.outdated) } else { "fails" },
        format_count(report.registry.value_count, "value"),
        format_count(report.registry.page_count, "page"),
        format_count(report.record_count, "record"),
        format_count(report.file_count, "file")
    );
    if report.superseded_count > 0 {
        write!(
            text,
            " Not proved: an earlier version's result for {}, which a newer result has replaced.",
            format_count(report.superseded_count, "file")
        )?;
    }
    for LayerAuditReport { name, stored, served, outdated } in &report.layers {
        write!(
            text,
            "\n{name} {}: {}, and {} in {}, of which {} read again. {} places were looked up.",
            format_verdict(outdated),
            format_count(stored.tile_count, "tile"),
            format_count(stored.record_count, "record"),
            format_count(stored.partition_count as u64, "partition"),
            stored.reread_count,
            stored.sample_count
        )?;
        if let Some(served) = served {
            write!(
                text,
                " The server gives the same in {} ranges and {} tiles, and nothing in {} empty ones.",
                served.range_count, served.tile_count, served.empty_tile_count
            )?;
        }
    }
    for error in &report.layer_errors {
        write!(text, "\n{} fails.", error.name)?;
    }
    for message in report.list_outdated().take(MAX_PRINTED_ERRORS) {
        write!(text, "\nNot proved: {message}.")?;
    }
    if report.list_outdated().count() > MAX_PRINTED_ERRORS {
        write!(text, "\n--json lists all that are not proved.")?;
    }
    Ok(text)
}

fn audit_archive(path_or_url: &str, args: &Audit, app: &App) -> Result<()> {
    let is_url = path_or_url.starts_with("http://") || path_or_url.starts_with("https://");
    let display_name = if is_url { redact_url(path_or_url) } else { path_or_url };

    let progress = app.console.create_progress();
    let paths: Vec<_> = args.against.iter().map(|path| InputPath { path, layer: None }).collect();
    let mut diagnostics = Diagnostics::default();
    let inputs = OpenedInputs::open(&paths, &args.input_options, &app.recipes, &mut diagnostics)?;
    let mut sources = inputs.into_features(&args.input_options, &progress, &mut diagnostics)?;
    FeatureTable::drop_attribute_tables(&mut sources, &mut diagnostics);
    let check_archive = || {
        let file = if is_url { download_archive(path_or_url)? } else { File::open(path_or_url)? };
        let archive = Archive::open(file)?;
        let summary = audit::check_archive(&archive, &progress.create_callback(Stage::Audit))?;
        if sources.is_empty() {
            return anyhow::Ok((summary, None));
        }
        let on_progress = progress.create_callback(Stage::Parse);
        Ok((summary, Some(audit::compare_with_sources(&archive, &sources, None, &on_progress)?)))
    };
    let (summary, comparison) = check_archive().with_context(|| display_name.to_owned())?;
    drop(progress);

    let mut text = format!("{display_name} passes: {}, ", format_count(summary.tiles, "tile"));
    match summary.features {
        Some(feature_count) => writeln!(
            text,
            "and {} decoded from the {} that differ.",
            format_count(feature_count, "feature"),
            summary.distinct_tiles
        ),
        None => writeln!(text, "which are images and were not decoded."),
    }?;
    if let Some(ComparisonSummary { input_features, features_sampled, positions_sampled }) =
        comparison
    {
        writeln!(
            text,
            "Each of the input's {} has a tile. {features_sampled} were found with their values, and \
             {positions_sampled} drawn places were found in the input.",
            format_count(input_features, "feature")
        )?;
    }
    app.console.print_result(&json!({ "archive": summary, "against": comparison }), text)
}

/// Removes the query, the fragment, and any username and password from `url`, since they may
/// contain a secret.
fn redact_url(url: &str) -> &str {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let authority = url.split('/').nth(2);
    let has_credentials = authority.is_some_and(|authority| authority.contains('@'));
    match url.rsplit_once('@') {
        Some((_, host_and_path)) if has_credentials => host_and_path,
        _ => url,
    }
}

/// Downloads the whole archive to a temporary file, since the audit reads every tile.
fn download_archive(url: &str) -> Result<File> {
    let response = HttpAgent::new(HTTP_TIMEOUT, DOWNLOAD_TIMEOUT).get(url, &[])?;
    ensure!(response.status().is_success(), "the server answers {}", response.status());
    let mut file = tempfile::tempfile()?;
    std::io::copy(&mut response.into_body().into_reader(), &mut file)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redacted_url_has_no_credentials_and_no_query() {
        assert_eq!(redact_url("https://me:key@a.example/b.pmtiles?key=1"), "a.example/b.pmtiles");
        assert_eq!(
            redact_url("https://a.example/b@2021.pmtiles#c"),
            "https://a.example/b@2021.pmtiles"
        );
    }
}
