//! Selects the attributes that go into tiles, and interns their names.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tochi_formats::Text;

/// Selects attributes by name.
#[derive(Debug, Clone, Default)]
pub struct AttributeFilter {
    /// If this is not empty, only these attributes are kept.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl AttributeFilter {
    /// Returns whether the attribute `name` is kept.
    pub fn includes(&self, name: &str) -> bool {
        let is_in = |names: &[String]| names.iter().any(|listed| listed == name);
        (self.include.is_empty() || is_in(&self.include)) && !is_in(&self.exclude)
    }
}

/// Interns attribute names as integer IDs. The IDs depend on thread scheduling, so they must never
/// be written to a tile.
pub(super) struct KeyInterner {
    filter: AttributeFilter,
    ids: Mutex<FxHashMap<Text, u32>>,
}

impl KeyInterner {
    pub fn new(filter: &AttributeFilter) -> Self {
        Self { filter: filter.clone(), ids: Mutex::default() }
    }

    /// Returns the ID of `name`, or `None` if the filter excludes it.
    pub fn intern(&self, name: &Text) -> Option<u32> {
        if !self.filter.includes(name) {
            return None;
        }
        let mut ids = self.ids.lock();
        let next_id = ids.len() as u32;
        Some(*ids.entry(name.clone()).or_insert(next_id))
    }

    /// Returns the names, indexed by ID.
    pub fn list_names(&self) -> Vec<Text> {
        let mut names: Vec<_> =
            self.ids.lock().iter().map(|(name, &id)| (id, name.clone())).collect();
        names.sort_unstable();
        names.into_iter().map(|(_, name)| name).collect()
    }
}
