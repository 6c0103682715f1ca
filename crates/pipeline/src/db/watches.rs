//! The `watches` table: what has been gathered, and is therefore checked for updates.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_model::{Edition, Instant, SourceName};
use tochi_sources::layers::fetch::{DatasetCatalog, Selection};
use tochi_sources::{Recipe, SourceWatch};
use tochi_store::{Json, Tx, define_row, params, sha256};

/// The last known state of something that a publisher offers. It is stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Watch {
    /// A selection of the files of a layer's dataset.
    Layer {
        layer: SourceName,
        dataset: Option<String>,
        selection: Selection,
        /// The newest year that the publisher listed.
        #[serde(rename = "newest")]
        newest_year: Option<u16>,
        /// The terms of use that the publisher showed.
        terms: String,
    },
    /// An official code list as it was last approved.
    Codes {
        list: String,
        /// The label of each code.
        codes: BTreeMap<String, String>,
    },
    /// A watch of a registry source, which that source interprets.
    #[serde(untagged)]
    Source(SourceWatch),
}

impl Watch {
    /// Creates the watch of the files that `selection` chooses from `catalog`. A selection without years
    /// is pinned to the newest year if the layer has dated editions.
    pub fn from_catalog(
        recipe: &Recipe,
        mut selection: Selection,
        catalog: &DatasetCatalog,
    ) -> Self {
        let newest_year = catalog.find_newest_year();
        if let Some(year) = newest_year
            && recipe.get_release_edition(&Edition::from_year(year)).is_dated()
        {
            selection.years.get_or_insert(year..=year);
        }
        Self::Layer {
            layer: recipe.into(),
            dataset: catalog.dataset().map(Into::into),
            selection,
            newest_year,
            terms: catalog.terms().into(),
        }
    }

    /// Returns the primary key. The topic is the name of the source, layer or code list, whose watches are
    /// checked together. The subject distinguishes the watches of one topic.
    fn get_topic_and_subject(&self) -> Result<(&str, String)> {
        match self {
            Self::Layer { layer, dataset, selection, .. } => {
                Ok((layer.name(), sha256(serde_json::to_string(&(dataset, selection))?)))
            }
            Self::Codes { list, .. } => Ok((list, String::new())),
            Self::Source(watch) => watch.get_topic_and_subject(),
        }
    }
}

define_row! {
    /// A watch, and the time at which it was last known to be current.
    pub(crate) struct WatchRow {
        pub watch: Json<Watch> = "watch",
        pub saved_at: Instant = "noted_at",
    }
}

/// Inserts or replaces `watch`, which records that it matches what its publisher offers now.
pub(crate) fn save_watch(tx: &dyn Tx, watch: &Watch) -> Result<()> {
    let (topic, subject) = watch.get_topic_and_subject()?;
    let json = serde_json::to_string(watch)?;
    tx.insert(
        "watches (topic, subject, watch, noted_at)",
        "ON CONFLICT (topic, subject) DO UPDATE SET watch = excluded.watch, noted_at = excluded.noted_at",
        [params![topic, &subject, &json, tx.now()?]],
    )
}

/// Returns the watches of `topic`, the oldest first.
pub(crate) fn list_watches(tx: &dyn Tx, topic: &str) -> Result<Vec<WatchRow>> {
    tx.select_all("FROM watches WHERE topic = ?1 ORDER BY noted_at, subject", &params![topic])
}

/// Returns each topic that has a watch, in no particular order.
pub(crate) fn list_watched_topics(tx: &dyn Tx) -> Result<Vec<String>> {
    tx.query_values("SELECT DISTINCT topic FROM watches", &[])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_json_round_trips_and_gives_the_stored_key() {
        for (json, topic) in [
            (r#"{"filings":"edinet"}"#, "edinet"),
            (r#"{"codes":{"list":"usage","codes":{"401":"office"}}}"#, "usage"),
        ] {
            let watch: Watch = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&watch).unwrap(), json);
            assert_eq!(watch.get_topic_and_subject().unwrap(), (topic, String::new()));
        }
    }
}
