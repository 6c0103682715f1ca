//! How a layer is presented: its titles, credit and legend, and the way its tiles are drawn.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::partition::Partition;
use super::partition_key::PartitionKey;
use crate::lang::Lang;

/// The `[about]` table of a layer's recipe (its TOML configuration), which each release stores.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LayerMetadata {
    pub title: String,
    pub title_ja: String,
    pub credit: String,
    pub licence: String,
    pub caveat: String,
    #[serde(default)]
    pub caveat_ja: String,
    /// The kinds of features, which are stored separately and shown one at a time.
    #[serde(default)]
    pub kinds: Vec<KindLabel>,
    /// The classes. Where features overlap, the later class is drawn on top.
    #[serde(default)]
    pub legend: Vec<LegendEntry>,
    /// The names of the file sets that only supplement the layer's main files, such as the flood zones
    /// of small rivers. They alone cannot show that a location has no feature.
    #[serde(default)]
    pub supplements: Vec<String>,
}

/// The labels of one kind of feature.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KindLabel {
    pub kind: String,
    pub label: String,
    pub label_ja: String,
}

/// The labels and the colour of one class.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LegendEntry {
    pub class: String,
    pub label: String,
    pub label_ja: String,
    pub colour: String,
    /// The kinds that have this class. An empty list stands for all kinds.
    #[serde(default)]
    pub kinds: Vec<String>,
}

/// The names of one property of a layer's features.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FieldLabel {
    pub name: String,
    pub name_ja: String,
    /// Whether the property is written to the tiles. The stored features always have it.
    pub is_drawn: bool,
}

impl LayerMetadata {
    /// Returns the title in `lang`.
    pub fn title_in(&self, lang: Lang) -> &str {
        lang.pick(&self.title, &self.title_ja)
    }

    /// Returns the caveat in `lang`, or the English one if there is no translation.
    pub fn caveat_in(&self, lang: Lang) -> &str {
        if self.caveat_ja.is_empty() {
            &self.caveat
        } else {
            lang.pick(&self.caveat, &self.caveat_ja)
        }
    }

    /// Returns whether `partition` belongs to one of the [`supplements`](Self::supplements).
    pub fn is_supplement(&self, partition: &Partition) -> bool {
        self.supplements.iter().any(|set| PartitionKey::new(&partition.key).last_set() == Some(set))
    }

    /// Returns the credit, followed by the licence in parentheses.
    pub fn attribution(&self) -> String {
        format!("{} ({})", self.credit, self.licence)
    }

    /// Returns the attribution and the caveat, which must accompany exported values.
    pub fn notice(&self) -> String {
        format!("{}\n{}", self.attribution(), self.caveat).trim_end().to_owned()
    }
}

/// Maps each class to the inclusive lower bound of its values.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClassThresholds(pub BTreeMap<String, f64>);

impl ClassThresholds {
    /// Returns the class with the highest threshold that `number` reaches.
    ///
    /// ```
    /// use tochi_model::layer::ClassThresholds;
    ///
    /// let thresholds = ClassThresholds([("low".into(), 0.0), ("high".into(), 10.0)].into());
    /// assert_eq!(thresholds.classify(10.0), Some("high"));
    /// assert_eq!(thresholds.classify(-1.0), None);
    /// ```
    pub fn classify(&self, number: f64) -> Option<&str> {
        let reached = self.0.iter().filter(|&(_, &threshold)| number >= threshold);
        reached.max_by(|left, right| left.1.total_cmp(right.1)).map(|(class, _)| class.as_str())
    }
}

/// How a layer's partitions are converted into tiles.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Drawing {
    /// The features are drawn as they are.
    Features,
    /// The partitions are rasters.
    Grid,
    /// The features are cells of the census mesh, and their classes are drawn as a grid.
    Cells,
    /// The features are sales. They are summarized by district and kind, and classed by median price.
    Sales(ClassThresholds),
}
