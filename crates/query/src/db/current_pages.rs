//! Reads `current_pages`, which has the latest page (published version) of each building, with the
//! mesh (1 km grid square) of its centroid, its area, its bounding box and its spatial index cell.
//!
//! Only an existing building has a mesh. `mesh + 0 > 0` selects those buildings, and the `+ 0` keeps
//! the planner from using the index on `mesh`, which would match nearly every row and need a sort.

use std::ops::RangeInclusive;

use anyhow::Result;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{Building, BuildingNumber, FeedCursor, Instant, Venue};
use tochi_store::{FromRow, Json, Param, Tx, define_row, params, to_raw_ids};

const FROM_CURRENT_BODIES: &str = "FROM current_pages AS current JOIN pages ON pages.id = page";

/// Compares a building's bounding box with the first four parameters, from [`to_bounds_params`].
const INTERSECTS_BOUNDS: &str = "west <= ?3 AND east >= ?1 AND south <= ?4 AND north >= ?2";

define_row! {
    /// The undecoded current page of an existing building.
    pub struct CurrentBodyRow {
        pub number: BuildingNumber = "current.building",
        pub body: String = "body",
    }

    pub struct CurrentPageRow {
        pub number: BuildingNumber = "current.building",
        pub body: Json<Building> = "body",
        pub venues: Option<Json<Vec<Venue>>> = "venues",
    }

    struct MeshSummaryRow {
        mesh_key: i64 = "mesh",
        building_count: u64 = "COUNT(*)",
        changed_at: FeedCursor = "MAX(page)",
    }

    pub struct PageTimeRow {
        pub number: BuildingNumber = "current.building",
        pub recorded_at: Instant = "recorded_at",
    }

    /// The position of a building in a paginated listing.
    pub struct ListingRow {
        pub number: BuildingNumber = "building",
        pub cursor: FeedCursor = "page",
        /// The area code or the mesh key, whichever the listing is sorted by.
        pub group: String = "group_key",
    }

    struct BoundsRow {
        west: i32 = "west",
        south: i32 = "south",
        east: i32 = "east",
        north: i32 = "north",
    }
}

/// Summarizes the buildings of one third-order mesh.
pub struct MeshSummary {
    pub mesh: MeshCode,
    pub building_count: u64,
    /// The feed cursor of the newest of the buildings' pages.
    pub changed_at: FeedCursor,
}

/// Selects existing buildings for an export.
#[derive(Clone, Copy)]
pub enum BuildingFilter<'a> {
    All,
    /// The buildings whose centroid is in a third-order mesh with one of these keys.
    InMeshes(&'a [i64]),
    /// The buildings of the municipality with this five-digit code.
    InMunicipality(&'a str),
}

impl<'a> BuildingFilter<'a> {
    fn to_sql(self) -> (&'static str, Vec<Param<'a>>) {
        match self {
            Self::All => ("WHERE current.mesh + 0 > 0", Vec::new()),
            Self::InMeshes(mesh_keys) => {
                ("WHERE current.mesh = ANY(?1)", vec![Param::Ints(mesh_keys)])
            }
            // The code of a section (machi-aza) starts with its municipality's code, and a colon sorts
            // after all digits.
            Self::InMunicipality(code) => (
                "WHERE area >= ?1 AND area < ?1 || ':' AND current.mesh + 0 > 0",
                vec![code.into()],
            ),
        }
    }
}

/// An inclusive range of the groups (areas or meshes) by which a listing is sorted, and the group in
/// which the listing resumes.
#[derive(Clone, Copy)]
pub enum GroupRange<'a> {
    Areas { first: &'a str, last: &'a str, resume_group: &'a str },
    Meshes { first: i64, last: i64, resume_group: i64 },
}

fn to_bounds_params<'a>(Bounds { west, south, east, north }: Bounds) -> [Param<'a>; 4] {
    [west, south, east, north].map(|edge| Param::Int(edge.into()))
}

/// Returns the current pages of `numbers`, in any order and without redirects.
pub fn load_pages(tx: &dyn Tx, numbers: &[BuildingNumber]) -> Result<Vec<CurrentPageRow>> {
    let clauses =
        format!("{FROM_CURRENT_BODIES} WHERE current.building = ANY(?1) AND body IS NOT NULL");
    tx.select_all(&clauses, &[Param::Ints(&to_raw_ids(numbers))])
}

/// Counts the buildings that `filter` selects.
pub fn count_selected(tx: &dyn Tx, filter: BuildingFilter<'_>) -> Result<u64> {
    let (condition, params) = filter.to_sql();
    tx.query_value(&format!("SELECT COUNT(*) FROM current_pages AS current {condition}"), &params)
}

/// Visits the buildings that `filter` selects, in the order of their numbers.
pub fn for_each_selected(
    tx: &dyn Tx,
    filter: BuildingFilter<'_>,
    mut visit: impl FnMut(CurrentBodyRow) -> Result<()>,
) -> Result<()> {
    let (condition, params) = filter.to_sql();
    let sql = CurrentBodyRow::select(&format!(
        "{FROM_CURRENT_BODIES} {condition} ORDER BY current.building"
    ));
    tx.for_each(&sql, &params, &mut |row| visit(CurrentBodyRow::from_row(row)?))
}

/// Returns the buildings whose centroid is in `mesh`.
pub fn list_in_mesh(tx: &dyn Tx, mesh: MeshCode) -> Result<Vec<CurrentBodyRow>> {
    tx.select_all(&format!("{FROM_CURRENT_BODIES} WHERE current.mesh = ?1"), &params![mesh.key()])
}

/// Returns the buildings in the index cells `cell_keys` whose bounding boxes intersect `window`.
pub fn list_in_cells(
    tx: &dyn Tx,
    cell_keys: &[i64],
    window: Bounds,
) -> Result<Vec<CurrentBodyRow>> {
    let [west, south, east, north] = to_bounds_params(window);
    let clauses = format!("{FROM_CURRENT_BODIES} WHERE cell = ANY(?5) AND {INTERSECTS_BOUNDS}");
    tx.select_all(&clauses, &[west, south, east, north, Param::Ints(cell_keys)])
}

/// Returns the bounding boxes in a range of index cells that intersect `window`.
pub fn list_bounds_in_cells(
    tx: &dyn Tx,
    cell_keys: RangeInclusive<i64>,
    window: Bounds,
) -> Result<Vec<Bounds>> {
    let [west, south, east, north] = to_bounds_params(window);
    let rows = tx.select_all::<BoundsRow>(
        &format!("FROM current_pages WHERE cell BETWEEN ?5 AND ?6 AND {INTERSECTS_BOUNDS}"),
        &params![west, south, east, north, *cell_keys.start(), *cell_keys.end()],
    )?;
    Ok(rows
        .into_iter()
        .map(|BoundsRow { west, south, east, north }| Bounds { west, south, east, north })
        .collect())
}

/// Returns up to `limit` buildings in `groups` that intersect `window`, sorted by group and number.
/// In the group where the listing resumes, it skips the buildings up to `last_number`.
pub fn list_in_groups(
    tx: &dyn Tx,
    groups: GroupRange<'_>,
    last_number: BuildingNumber,
    window: Bounds,
    limit: usize,
) -> Result<Vec<ListingRow>> {
    let (column, [first, last, resume_group]) = match groups {
        GroupRange::Areas { first, last, resume_group } => {
            ("area", params![first, last, resume_group])
        }
        GroupRange::Meshes { first, last, resume_group } => {
            ("mesh", params![first, last, resume_group])
        }
    };
    let [west, south, east, north] = to_bounds_params(window);
    let sql = format!(
        "SELECT building, page, CAST({column} AS TEXT) AS group_key FROM current_pages
         WHERE {column} BETWEEN ?5 AND ?6 AND ({column} > ?7 OR building > ?8) AND {INTERSECTS_BOUNDS}
         ORDER BY current_pages.{column}, building LIMIT ?9"
    );
    tx.query_rows(
        &sql,
        &params![west, south, east, north, first, last, resume_group, last_number, limit as i64],
    )
}

/// Returns the lowest mesh key from `first_key` on that has a building.
pub fn find_next_mesh_key(tx: &dyn Tx, first_key: i64) -> Result<Option<i64>> {
    let sql = "SELECT mesh FROM current_pages WHERE mesh >= ?1 ORDER BY mesh LIMIT 1";
    tx.query_optional_value(sql, &params![first_key])
}

/// Returns the lowest building number from `first` on.
pub fn find_next_number(tx: &dyn Tx, first: BuildingNumber) -> Result<Option<BuildingNumber>> {
    let sql = "SELECT building FROM current_pages WHERE building >= ?1 ORDER BY building LIMIT 1";
    tx.query_optional_value(sql, &params![first])
}

/// Summarizes each mesh in `mesh_keys` that has a building, in the order of their keys.
pub fn summarize_meshes(tx: &dyn Tx, mesh_keys: RangeInclusive<i64>) -> Result<Vec<MeshSummary>> {
    let rows = tx.select_all::<MeshSummaryRow>(
        "FROM current_pages WHERE mesh BETWEEN ?1 AND ?2 GROUP BY 1 ORDER BY 1",
        &params![*mesh_keys.start(), *mesh_keys.end()],
    )?;
    rows.into_iter()
        .map(|MeshSummaryRow { mesh_key, building_count, changed_at }| {
            Ok(MeshSummary { mesh: MeshCode::from_key(mesh_key)?, building_count, changed_at })
        })
        .collect()
}

/// Returns the existing buildings from `first` to `last`, each with the time of its current page.
pub fn list_page_times(
    tx: &dyn Tx,
    first: BuildingNumber,
    last: BuildingNumber,
) -> Result<Vec<PageTimeRow>> {
    tx.select_all(
        "FROM current_pages AS current JOIN feed ON feed.id = page
         WHERE current.building BETWEEN ?1 AND ?2 AND mesh + 0 > 0 ORDER BY 1",
        &params![first, last],
    )
}

/// Returns the key of the mesh that has the most of the 100,000 oldest existing buildings.
pub fn find_densest_mesh_key(tx: &dyn Tx) -> Result<Option<i64>> {
    let sql = "SELECT mesh
               FROM (SELECT mesh FROM current_pages WHERE mesh + 0 > 0 ORDER BY building LIMIT 100000) AS oldest
               GROUP BY mesh ORDER BY COUNT(*) DESC, mesh LIMIT 1";
    tx.query_optional_value(sql, &[])
}
