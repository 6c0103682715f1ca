//! Writes the R-tree spatial index of a feature table. SQLite would rebalance the tree for each
//! inserted row, so this module packs the nodes itself, and writes them to the tree's shadow tables.

use rayon::prelude::*;
use rusqlite::{Connection, Result, params, params_from_iter};

use super::quote_identifier;

/// The ID that SQLite expects of the root node.
const ROOT_NODE_ID: i64 = 1;
/// A node starts with the depth of the tree (only in the root) and its cell count, as 16-bit integers.
const NODE_HEADER_BYTES: usize = 4;
/// A cell has a 64-bit ID and four 32-bit floats. All numbers are big-endian.
const CELL_BYTES: usize = 24;
/// The number of rows for each `INSERT` statement.
const INSERT_BATCH_SIZE: usize = 256;

/// The bounding box of a feature or of a child node.
struct Cell {
    id: i64,
    /// `[west, east, south, north]`, which is the order of the R-tree's columns.
    bounds: [f32; 4],
}

/// The bounding boxes of the features of one table.
#[derive(Default)]
pub(super) struct SpatialIndex {
    cells: Vec<Cell>,
}

impl SpatialIndex {
    /// Adds the feature with the primary key `id`. Its box is rounded outward to 32-bit floats.
    pub(super) fn add_feature(&mut self, id: i64, [west, south, east, north]: [f64; 4]) {
        let round_down = |number: f64| {
            let nearest = number as f32;
            if f64::from(nearest) > number { nearest.next_down() } else { nearest }
        };
        let bounds = [round_down(west), -round_down(-east), round_down(south), -round_down(-north)];
        self.cells.push(Cell { id, bounds });
    }

    /// Creates and registers the index of `table`, with the triggers that maintain it.
    pub(super) fn write(
        self,
        connection: &Connection,
        table: &str,
        key_column: &str,
        geometry_column: &str,
    ) -> Result<()> {
        let name = format!("rtree_{table}_{geometry_column}");
        connection.execute_batch(&format!(
            "CREATE VIRTUAL TABLE {} USING rtree(id, minx, maxx, miny, maxy)",
            quote_identifier(&name)
        ))?;
        write_nodes(connection, &name, self.cells)?;
        connection.execute(
            "INSERT INTO gpkg_extensions VALUES
             (?1, ?2, 'gpkg_rtree_index', 'http://www.geopackage.org/spec120/#extension_rtree', 'write-only')",
            [table, geometry_column],
        )?;
        create_triggers(connection, &name, table, key_column, geometry_column)
    }
}

/// Packs `cells` into the empty R-tree `name`, one level at a time from the leaves to the root.
fn write_nodes(connection: &Connection, name: &str, mut cells: Vec<Cell>) -> Result<()> {
    let quote_shadow_table = |suffix: &str| quote_identifier(&format!("{name}_{suffix}"));
    let node_table = quote_shadow_table("node");
    // SQLite has chosen the size of all nodes for the empty root.
    let node_bytes: u32 =
        connection
            .query_row(&format!("SELECT length(data) FROM {node_table}"), [], |row| row.get(0))?;
    let node_bytes = node_bytes as usize;
    let node_capacity = (node_bytes - NODE_HEADER_BYTES) / CELL_BYTES;
    let mut insert_node =
        connection.prepare(&format!("INSERT OR REPLACE INTO {node_table} VALUES (?1, ?2)"))?;
    let mut last_node_id = ROOT_NODE_ID;
    let mut depth = 0;
    loop {
        let is_root = cells.len() <= node_capacity;
        sort_into_tiles(&mut cells, node_capacity);
        let mut parent_cells = Vec::new();
        let mut node_id_by_cell = Vec::with_capacity(cells.len());
        for node in cells.chunks(node_capacity) {
            last_node_id += 1;
            let (id, stored_depth) =
                if is_root { (ROOT_NODE_ID, depth) } else { (last_node_id, 0) };
            insert_node.execute(params![id, encode_node(node, stored_depth, node_bytes)])?;
            node_id_by_cell.extend(node.iter().map(|cell| [cell.id, id]));
            let bounds = node.iter().fold(node[0].bounds, |[west, east, south, north], cell| {
                let other = cell.bounds;
                [west.min(other[0]), east.max(other[1]), south.min(other[2]), north.max(other[3])]
            });
            parent_cells.push(Cell { id, bounds });
        }
        cells = parent_cells;
        let mapping_table = quote_shadow_table(if depth == 0 { "rowid" } else { "parent" });
        insert_pairs(connection, &mapping_table, node_id_by_cell)?;
        if is_root {
            return Ok(());
        }
        depth += 1;
    }
}

/// Orders `cells` so that each run of `node_capacity` cells is compact, by sort-tile-recursive packing.
fn sort_into_tiles(cells: &mut [Cell], node_capacity: usize) {
    let compare_centers = |first: &Cell, second: &Cell, axis: usize| {
        let sum_sides = |cell: &Cell| cell.bounds[2 * axis] + cell.bounds[2 * axis + 1];
        sum_sides(first).total_cmp(&sum_sides(second)).then(first.id.cmp(&second.id))
    };
    let nodes_per_slice = cells.len().div_ceil(node_capacity).isqrt() + 1;
    cells.par_sort_unstable_by(|first, second| compare_centers(first, second, 0));
    cells.par_chunks_mut(nodes_per_slice * node_capacity).for_each(|slice| {
        slice.sort_unstable_by(|first, second| compare_centers(first, second, 1));
    });
}

fn encode_node(cells: &[Cell], depth: u16, node_bytes: usize) -> Vec<u8> {
    let mut node = Vec::with_capacity(node_bytes);
    node.extend(depth.to_be_bytes());
    node.extend((cells.len() as u16).to_be_bytes());
    for cell in cells {
        node.extend(cell.id.to_be_bytes());
        node.extend_from_slice(cell.bounds.map(f32::to_be_bytes).as_flattened());
    }
    node.resize(node_bytes, 0);
    node
}

/// Inserts `pairs` into `quoted_table` in key order, in which SQLite only appends to its B-tree.
fn insert_pairs(
    connection: &Connection,
    quoted_table: &str,
    mut pairs: Vec<[i64; 2]>,
) -> Result<()> {
    let format_sql = |row_count: usize| {
        format!("INSERT INTO {quoted_table} VALUES {}", vec!["(?, ?)"; row_count].join(", "))
    };
    pairs.par_sort_unstable_by_key(|pair| pair[0]);
    let (batches, rest) = pairs.as_chunks::<INSERT_BATCH_SIZE>();
    let mut insert_batch = connection.prepare(&format_sql(INSERT_BATCH_SIZE))?;
    for batch in batches {
        insert_batch.execute(params_from_iter(batch.as_flattened()))?;
    }
    if !rest.is_empty() {
        connection.execute(&format_sql(rest.len()), params_from_iter(rest.as_flattened()))?;
    }
    Ok(())
}

/// Creates the triggers of GeoPackage 1.3 for the R-tree `name`. An editor such as GDAL defines their
/// `ST_` functions.
fn create_triggers(
    connection: &Connection,
    name: &str,
    table: &str,
    key_column: &str,
    geometry_column: &str,
) -> Result<()> {
    let [index, table, key, geometry] =
        [name, table, key_column, geometry_column].map(quote_identifier);
    let is_present = format!("NEW.{geometry} NOT NULL AND NOT ST_IsEmpty(NEW.{geometry})");
    let is_absent = format!("NEW.{geometry} IS NULL OR ST_IsEmpty(NEW.{geometry})");
    let is_same_key = format!("OLD.{key} = NEW.{key}");
    let is_new_key = format!("OLD.{key} != NEW.{key}");
    let insert = format!(
        "INSERT OR REPLACE INTO {index} VALUES (NEW.{key}, ST_MinX(NEW.{geometry}), \
         ST_MaxX(NEW.{geometry}), ST_MinY(NEW.{geometry}), ST_MaxY(NEW.{geometry}));"
    );
    let delete = format!("DELETE FROM {index} WHERE id = OLD.{key};");
    let delete_both = format!("DELETE FROM {index} WHERE id IN (OLD.{key}, NEW.{key});");
    let update_geometry = format!("UPDATE OF {geometry}");
    for (suffix, event, condition, body) in [
        ("insert", "INSERT", format!("({is_present})"), &insert),
        ("update1", &update_geometry, format!("{is_same_key} AND ({is_present})"), &insert),
        ("update2", &update_geometry, format!("{is_same_key} AND ({is_absent})"), &delete),
        (
            "update3",
            "UPDATE",
            format!("{is_new_key} AND ({is_present})"),
            &format!("{delete} {insert}"),
        ),
        ("update4", "UPDATE", format!("{is_new_key} AND ({is_absent})"), &delete_both),
        ("delete", "DELETE", format!("OLD.{geometry} NOT NULL"), &delete),
    ] {
        let trigger = quote_identifier(&format!("{name}_{suffix}"));
        connection.execute_batch(&format!(
            "CREATE TRIGGER {trigger} AFTER {event} ON {table} WHEN {condition} BEGIN {body} END"
        ))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_tree_of_each_depth_passes_the_integrity_check_and_finds_exact_positions() {
        // A node has 51 cells.
        for feature_count in [0, 1, 51, 52, 51 * 51, 51 * 51 + 1] {
            let connection = Connection::open_in_memory().unwrap();
            let sql = "CREATE VIRTUAL TABLE tree USING rtree(id, minx, maxx, miny, maxy)";
            connection.execute_batch(sql).unwrap();
            let get_position =
                |id: i64| [139.0 + (id % 61) as f64 * 0.001, -35.0 + (id / 61) as f64 * 0.001];
            let mut index = SpatialIndex::default();
            for id in 1..=feature_count {
                let [x, y] = get_position(id);
                index.add_feature(id, [x, y, x, y]);
            }
            write_nodes(&connection, "tree", index.cells).unwrap();

            let report: String =
                connection.query_row("SELECT rtreecheck('tree')", [], |row| row.get(0)).unwrap();
            assert_eq!(report, "ok", "{feature_count} features");
            let sql =
                "SELECT id FROM tree WHERE minx <= ?1 AND maxx >= ?1 AND miny <= ?2 AND maxy >= ?2";
            let mut search = connection.prepare(sql).unwrap();
            for id in 1..=feature_count {
                assert_eq!(search.query_one(get_position(id), |row| row.get(0)), Ok(id));
            }
        }
    }
}
