//! The regions and years for which a layer's files are requested.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tochi_geo::{Bounds, FirstMesh, Municipality};

use crate::recipe::Recipe;

/// A filter on a layer's files. A spatial field that is `None` selects all regions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Prefectures and municipalities.
    pub areas: Option<BTreeSet<Municipality>>,
    pub meshes: Option<BTreeSet<FirstMesh>>,
    pub boxes: Option<Vec<Bounds>>,
    /// `None` selects the newest year.
    pub years: Option<RangeInclusive<u16>>,
}

/// The spatial field of a [`Selection`] by which a publisher divides a layer's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SelectionAxis {
    /// By prefecture or municipality.
    Area,
    /// By first-order square (about 80 km) of the standard grid.
    Mesh,
    /// By a search in a bounding box. One search can cover all of Japan.
    Box,
    /// By map tile. Boxes are required, since most tiles around Japan are only sea.
    Tile,
}

impl SelectionAxis {
    /// Derives the axis from the recipe's format and file name patterns.
    pub fn from_recipe(recipe: &Recipe) -> Self {
        if let Some(axis) = recipe.reader().selection_axis() {
            return axis;
        }
        let mut patterns = recipe.downloads.iter().flat_map(|download| &download.names);
        if patterns.any(|pattern| pattern.has_group("mesh")) { Self::Mesh } else { Self::Area }
    }
}

impl Selection {
    /// Returns a selection of `years` that keeps only the spatial field `axis`.
    pub fn restrict_to(&self, axis: SelectionAxis, years: Option<RangeInclusive<u16>>) -> Self {
        let mut restricted = Self { years, ..Self::default() };
        match axis {
            SelectionAxis::Area => restricted.areas.clone_from(&self.areas),
            SelectionAxis::Mesh => restricted.meshes.clone_from(&self.meshes),
            SelectionAxis::Box | SelectionAxis::Tile => restricted.boxes.clone_from(&self.boxes),
        }
        restricted
    }

    pub(super) fn has_area(&self, area: Municipality) -> bool {
        self.areas.as_ref().is_none_or(|areas| areas.iter().any(|selected| selected.overlaps(area)))
    }

    pub(super) fn has_mesh(&self, mesh: FirstMesh) -> bool {
        self.meshes.as_ref().is_none_or(|meshes| meshes.contains(&mesh))
    }

    pub(super) fn has_year(&self, year: u16) -> bool {
        self.years.as_ref().is_none_or(|years| years.contains(&year))
    }

    /// Returns the prefectures that overlap a selected area.
    pub(super) fn list_prefectures(&self) -> impl Iterator<Item = Municipality> {
        Municipality::prefectures().filter(|&prefecture| self.has_area(prefecture))
    }
}
