//! The reader of the sales of the real-estate information library, from responses of its XIT001 API
//! and from its CSV downloads.

mod measure;
mod merge;
mod rows;

use anyhow::Result;
use tochi_formats::Feature;
use tochi_model::layer::{Drawing, TownCentroids};

use self::merge::merge_sales;
use self::rows::{read_csv, read_json_response};
use super::FeatureCollector;
use super::fetch::{Selection, reinfolib};
use super::merge::FileFeatures;
use super::reader::LayerReader;
use crate::http::{Client, DownloadSpec, FetchSettings, Probe};
use crate::parse::Document;
use crate::recipe::{FeatureLayout, Recipe};
use crate::source::{SourceUpdate, UpdateState};

pub(super) struct TransactionsReader;

impl LayerReader for TransactionsReader {
    /// Reads a JSON response or a CSV download, depending on the first character.
    fn read_file(&self, _document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        let is_json = collector.file.read_head_text(64)?.trim_start().starts_with('{');
        if is_json { read_json_response(collector) } else { read_csv(collector) }
    }

    fn matches_head(&self, head: &str) -> bool {
        let is_csv = head.contains("取引時期") && head.contains("取引価格");
        is_csv || head.contains("\"TradePrice\"")
    }

    fn merges_partitions(&self) -> bool {
        true
    }

    fn merge_files(
        &self,
        _recipe: &Recipe,
        files: Vec<FileFeatures<'_>>,
        town_centroids: &TownCentroids,
    ) -> Vec<Feature> {
        merge_sales(files, town_centroids)
    }

    fn drawing(&self, layout: &FeatureLayout) -> Drawing {
        Drawing::Sales(layout.class.as_ref().map_or_default(|class| class.from.clone()))
    }

    fn record_noun(&self) -> &'static str {
        "sale"
    }

    fn find_missing_setting(&self, settings: &FetchSettings) -> Option<&'static str> {
        reinfolib::find_missing_setting(settings)
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        vec![reinfolib::plan_probe(recipe)]
    }

    fn list_downloads(
        &self,
        client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        reinfolib::list_transaction_downloads(client, recipe, selection)
    }

    fn check_updates(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        recipe: &Recipe,
        offered: Vec<DownloadSpec>,
    ) -> Result<Vec<SourceUpdate>> {
        Ok(Vec::from_iter(reinfolib::check_open_quarters(client, state, recipe, offered)?))
    }
}
