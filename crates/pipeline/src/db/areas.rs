//! Finds the extents of the areas of `tochi gather` in the stored boundaries.

use anyhow::{Result, ensure};
use tochi_geo::Bounds;
use tochi_model::census::list_census_municipalities;
use tochi_registry::enrichment::area_bounds::list_area_bounds;
use tochi_sources::{Area, AreaPart};
use tochi_store::Tx;

/// The margin around an area's bounding box. A building can extend over a boundary, and a publisher can
/// put it in the file of an adjacent mesh (grid square).
const MARGIN_M: f64 = 50.0;

/// Returns the bounding boxes, with a margin, of the census small areas (小地域) in `area`, from each of
/// `transactions`. The result is empty if the municipality's boundaries are not loaded.
pub fn load_area_bounds(transactions: &[&dyn Tx], area: &Area) -> Result<Vec<Bounds>> {
    let load_boxes = |town| {
        let mut boxes = Vec::new();
        for municipality in list_census_municipalities(area.municipality) {
            for &tx in transactions {
                boxes.extend(list_area_bounds(tx, municipality, town)?);
            }
        }
        anyhow::Ok(boxes)
    };
    let boxes = match &area.part {
        AreaPart::Whole => load_boxes(None)?,
        AreaPart::Mesh(mesh) => vec![mesh.bounds()],
        AreaPart::Town(town) => {
            let boxes = load_boxes(Some(town))?;
            ensure!(
                !boxes.is_empty() || load_boxes(None)?.is_empty(),
                "municipality {} has no small area called {town}",
                area.municipality
            );
            boxes
        }
    };
    Ok(boxes.into_iter().map(|bounds| bounds.buffer(MARGIN_M)).collect())
}
