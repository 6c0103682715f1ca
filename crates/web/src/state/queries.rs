//! The queries that the web pages, the API and MCP share. Each runs through the scheduler, and maps
//! its failures to HTTP errors. A [`Page`] here is the stored document of one building.

use std::sync::Arc;

use axum::http::StatusCode;
use tochi_geo::Point;
use tochi_model::{FeedCursor, Instant};
use tochi_query::buildings::pages::{BuildingRef, Page};
use tochi_query::buildings::{feed, pages};
use tochi_query::coverage;
use tochi_query::coverage::AreaPage;
use tochi_query::geocode::gazetteer::{AddressLookup, Gazetteer};
use tochi_query::geocode::locate::{LocationQuery, LocationResult, Locator};
use tochi_query::geocode::search::SearchResults;
use tochi_query::geocode::{gazetteer, search};
use tochi_query::render::history;
use tochi_query::render::view::DetailedPage;
use tochi_query::site_report::{Reporter, SiteReport};
use tochi_store::Tx;

use super::AppState;
use super::scheduler::Queue;
use crate::error::Error;
use crate::http::params::{TimeParams, parse_instant};

impl AppState {
    /// Returns the page of a building as it was recorded at `known_at`, with its values for all
    /// periods. `requested_id` is an asset ID or a record key.
    async fn find_stored_page(
        self: &Arc<Self>,
        requested_id: &str,
        known_at: Option<Instant>,
    ) -> Result<Page, Error> {
        let reference: BuildingRef =
            requested_id.parse().map_err(|error| Error::not_found(format!("{error}.")))?;
        let page = self.read(move |_, tx| pages::find_page(tx, &reference, known_at)).await?;
        let time_suffix = known_at.map_or_default(|time| format!(" as known at {time}"));
        page.ok_or_else(|| {
            Error::not_found(format!("This registry has no building {requested_id}{time_suffix}."))
        })
    }

    /// Returns the version of a building that `times` selects, with its lineage and site report.
    pub(crate) async fn get_building(
        self: &Arc<Self>,
        requested_id: &str,
        times: &TimeParams,
    ) -> Result<DetailedPage, Error> {
        let as_of = parse_instant(times.as_of.as_deref())?;
        let known_at = parse_instant(times.known_at.as_deref())?;
        let page = self
            .find_stored_page(requested_id, known_at)
            .await?
            .filter_as_of(as_of)
            .map_err(|error| Error::not_found(format!("{error}.")))?;
        self.read(move |state, tx| DetailedPage::load(tx, &state.layer_reader, page, known_at))
            .await
    }

    /// Returns the page of a building, and the feed entry of each of its versions.
    pub(crate) async fn get_history(
        self: &Arc<Self>,
        requested_id: &str,
        times: &TimeParams,
    ) -> Result<(Page, Vec<feed::FeedEntry>), Error> {
        let page =
            self.find_stored_page(requested_id, parse_instant(times.known_at.as_deref())?).await?;
        self.read(move |_, tx| history::list_versions(tx, &page).map(|versions| (page, versions)))
            .await
    }

    /// Searches for buildings. If `text` is not a valid query, returns no results and the reason.
    pub(crate) async fn search_buildings(
        self: &Arc<Self>,
        text: String,
        limit: u32,
    ) -> Result<(SearchResults, Option<String>), Error> {
        match search::validate_query(&text) {
            Ok(()) => {
                let search =
                    move |_: &Self, tx: &dyn Tx| search::search_buildings(tx, &text, limit);
                Ok((self.read_in_queue(Queue::for_row_count(limit), search).await?, None))
            }
            Err(error) => Ok((SearchResults::default(), Some(error.to_string()))),
        }
    }

    /// Normalizes and locates an address.
    pub(crate) async fn geocode_address(
        self: &Arc<Self>,
        text: String,
    ) -> Result<AddressLookup, Error> {
        gazetteer::validate_length(&text).map_err(Error::bad_request)?;
        self.read(move |_, tx| Gazetteer::open(tx)?.look_up(&text)).await
    }

    /// Returns the site report for a position.
    pub(crate) async fn get_report_at_point(
        self: &Arc<Self>,
        point: Point,
    ) -> Result<SiteReport, Error> {
        self.try_report(LocationQuery { point: Some(point), ..LocationQuery::default() })
            .await?
            .map_err(make_no_report_error)
    }

    /// Returns the site report for an address, a name, an ID or a position. If `text` identifies no
    /// single location, the inner error has the reason and the candidates.
    pub(crate) async fn try_report_for_text(
        self: &Arc<Self>,
        text: &str,
    ) -> Result<Result<SiteReport, LocationResult>, Error> {
        self.try_report(
            LocationQuery::from_text(text)
                .map_err(|error| Error::not_found(format!("{error}.")))?,
        )
        .await
    }

    async fn try_report(
        self: &Arc<Self>,
        query: LocationQuery,
    ) -> Result<Result<SiteReport, LocationResult>, Error> {
        self.read(move |state, tx| {
            let mut location = Locator::new(tx)?.locate(&query)?;
            let report = location
                .subject
                .take()
                .map(|subject| Reporter::new(tx, &state.layer_reader)?.build_report(tx, subject));
            Ok(report.transpose()?.ok_or(location))
        })
        .await
    }

    /// Like `try_report_for_text`, but an unresolved location gets status 404.
    pub(crate) async fn get_report_for_text(
        self: &Arc<Self>,
        text: &str,
    ) -> Result<SiteReport, Error> {
        self.try_report_for_text(text).await?.map_err(make_no_report_error)
    }

    /// Returns the coverage of the area `code`, or of all of Japan if there is no code.
    pub(crate) async fn get_area(self: &Arc<Self>, code: Option<&str>) -> Result<AreaPage, Error> {
        let make_not_found_error = || {
            Error::not_found(format!(
                "Nothing is loaded for an area with the code {}.",
                code.unwrap_or_default()
            ))
        };
        let code = code
            .map_or(Some(String::new()), coverage::normalize_area_code)
            .ok_or_else(make_not_found_error)?;
        self.read(move |state, tx| coverage::load_area_page(tx, &state.layer_reader, &code))
            .await?
            .ok_or_else(make_not_found_error)
    }

    /// Returns up to `limit` feed entries after the cursor `after`. `encode` runs in the same job
    /// as the query, since encoding a long feed takes as long as reading it.
    pub(crate) async fn list_changes<T: Send + 'static>(
        self: &Arc<Self>,
        after: FeedCursor,
        limit: u32,
        encode: fn(feed::Changes) -> T,
    ) -> Result<T, Error> {
        let changes = self
            .read_in_queue(Queue::for_row_count(limit), move |_, tx| {
                Ok(feed::list_changes_after(tx, after, limit)?.map(encode))
            })
            .await?;
        changes.map_err(|error| Error::new(StatusCode::CONFLICT, format!("{error}.")))
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to map_err")]
fn make_no_report_error(location: LocationResult) -> Error {
    let candidates = location.list_candidates().collect();
    Error { candidates, ..Error::not_found(format!("There is no report, since {location}.")) }
}
