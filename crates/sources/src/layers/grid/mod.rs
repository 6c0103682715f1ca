//! Reads the files of a grid layer, such as land use, into rasters.
//!
//! Each file covers one first-order mesh: a square of about 80 km in Japan's standard grid (JIS X 0410).
//! A cell's geometry follows from its mesh code, so the file's shapes only serve to check the codes.

mod features;
mod raster;
mod table;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use tochi_formats::FileEntry;
use tochi_formats::table::dbf::DbfReader;
use tochi_formats::vector::shapefile::Shapefile;
use tochi_geo::{Crs, Datum, FirstMesh};
use tochi_model::layer::Drawing;
use tochi_model::{Check, Diagnostics, Edition};
use tochi_tiles::grid::{Category, Grid, Raster};

use self::raster::RasterBuilder;
use self::table::GridColumns;
use crate::parse::{AddedCodes, Document, RowCounts};
use crate::recipe::{EditionLayout, GridLayout, Recipe, RecipeCatalog, parse_year};
use crate::source::DetectedInput;

impl Recipe {
    /// Returns the cell codes of `edition` with their classes, or nothing if the layer is not drawn
    /// as a grid.
    pub fn list_categories(&self, edition: &Edition, codes: &AddedCodes) -> Result<Vec<Category>> {
        let Some(grid) = &self.grid else {
            if self.drawing() != Drawing::Cells {
                return Ok(Vec::new());
            }
            let legend = self.about.legend.iter();
            return Ok(legend
                .map(|entry| Category { code: entry.class.clone(), class: entry.class.clone() })
                .collect());
        };
        let year = edition.year().with_context(|| {
            format!(
                "the grid {} needs an edition with a year, got {:?}",
                self.name,
                edition.as_str()
            )
        })?;
        let table = &self.get_edition_layout(year, codes)?.table;
        let list_name = self.format_code_list_name(table);
        let added_codes =
            codes.list_codes(&list_name).filter_map(|(code, class)| Some((code, class.as_ref()?)));
        let classes_by_code: BTreeMap<_, _> =
            added_codes.chain(grid.tables.get(table).into_iter().flatten()).collect();
        Ok(classes_by_code
            .into_iter()
            .map(|(code, class)| Category { code: code.clone(), class: class.clone() })
            .collect())
    }
}

fn find_grid_recipe(
    recipes: &RecipeCatalog,
    is_match: impl Fn(&GridLayout) -> bool,
) -> Result<Option<Arc<Recipe>>> {
    Ok(recipes.list_all()?.into_iter().find(|recipe| recipe.grid.as_ref().is_some_and(&is_match)))
}

/// Returns the grid recipe whose prefix starts the name of `shapefile`. Fails if no year follows it.
pub(crate) fn find_recipe_by_name(
    recipes: &RecipeCatalog,
    shapefile: &Shapefile,
) -> Result<Option<Arc<Recipe>>> {
    let name = shapefile.shp.name().to_lowercase();
    let Some(recipe) =
        find_grid_recipe(recipes, |grid| name.starts_with(&grid.prefix.to_lowercase()))?
    else {
        return Ok(None);
    };
    let grid = recipe.grid()?;
    // Another dataset, such as L03-b-u, can share the prefix and must not be read as this one.
    let cause = format!(
        "unknown layout: of the datasets named like this, tochi reads only {}YY",
        grid.prefix
    );
    ensure!(parse_name_year(grid, &name).is_some(), shapefile.shp.error(cause));
    Ok(Some(recipe))
}

/// Returns the grid recipe whose columns `table` has.
pub(crate) fn find_recipe_by_columns(
    recipes: &RecipeCatalog,
    table: &DbfReader<'_>,
) -> Result<Option<Arc<Recipe>>> {
    find_grid_recipe(recipes, |grid| GridColumns::find(grid, table).is_ok())
}

/// Returns the year in the name of `file`, or else in the name of its ZIP.
pub(crate) fn find_file_year(grid: &GridLayout, file: &FileEntry) -> Option<u16> {
    [Some(file), file.zip()]
        .into_iter()
        .flatten()
        .find_map(|entry| parse_name_year(grid, entry.name()))
}

/// Parses the year that follows the grid's prefix in `name`, as in `L03-b-21_5339`.
fn parse_name_year(grid: &GridLayout, name: &str) -> Option<u16> {
    parse_year(
        name.to_lowercase()
            .strip_prefix(&grid.prefix.to_lowercase())?
            .split(['_', '-', '.'])
            .next()?,
    )
}

/// Returns the datum of `document`. Its `.prj`, its name and the layout of `year` must agree. GeoJSON
/// is in JGD by default, which [`features::read_raster`] verifies.
fn determine_datum(document: &Document, layout: &EditionLayout, year: u16) -> Result<Datum> {
    let file = document.main_file();
    let (declared_crs, default_datum) = match document {
        Document::Shapefile(shapefile) => (shapefile.read_crs()?, None),
        _ => (None, Some(Datum::Jgd)),
    };
    ensure!(
        !declared_crs.is_some_and(Crs::is_projected),
        file.error("unknown layout: the coordinates are projected, not in degrees")
    );
    let mut datums = Vec::from_iter(declared_crs.map(|crs| crs.datum));
    for entry in [Some(file), file.zip()].into_iter().flatten() {
        let name = entry.name().to_lowercase();
        for (suffix, datum) in [("-tky", Datum::Tokyo), ("-jgd", Datum::Jgd)] {
            if name.contains(suffix) {
                datums.push(datum);
            }
        }
    }
    if let [only_datum] = layout.datums[..] {
        datums.push(only_datum);
    }
    let Some(datum) = datums.first().copied().or(default_datum) else {
        bail!(file.error(
            "the datum is unknown: there is no .prj, and the file name has neither -jgd nor -tky"
        ));
    };
    let cause = format!(
        "the .prj, the file name and the edition {year} disagree on whether it is in the Tokyo datum"
    );
    ensure!(datums.iter().all(|&other| other == datum), file.error(cause));
    Ok(datum)
}

/// Returns the first-order mesh of `document`: the one that contains the center of a Shapefile's bounds,
/// or else `named_mesh`, which the file name gives.
fn determine_mesh(document: &Document, named_mesh: Option<FirstMesh>) -> Result<FirstMesh> {
    let file = document.main_file();
    let Document::Shapefile(shapefile) = document else {
        return Ok(named_mesh.ok_or_else(|| {
            file.error("the file name has no mesh code; keep the name that the publisher gave it")
        })?);
    };
    let [west, south, east, north] = shapefile.read_bounds()?;
    let mesh = FirstMesh::containing([west.midpoint(east), south.midpoint(north)]);
    let mesh = mesh.ok_or_else(|| {
        file.error(format!("the bounds, from {west}, {south}, are not degrees in Japan"))
            .with_check(Check::Area)
    })?;
    if let Some(named) = named_mesh.filter(|&named| named != mesh) {
        bail!(
            file.error(format!("the file name says mesh {named}, but the shapes lie in {mesh}"))
                .with_check(Check::Area)
        );
    }
    Ok(mesh)
}

/// One Shapefile or GeoJSON file of a grid layer, whose year, datum and mesh have been determined.
#[derive(Clone, Copy)]
pub struct GridFile<'a> {
    pub recipe: &'a Recipe,
    grid: &'a GridLayout,
    codes: &'a AddedCodes,
    pub document: &'a Document,
    pub year: u16,
    pub datum: Datum,
    pub mesh: FirstMesh,
}

impl<'a> GridFile<'a> {
    /// Reads only the headers of `document`. `edition` is the value of `--edition`, if any.
    pub fn open(
        recipe: &'a Recipe,
        document: &'a Document,
        edition: Option<&Edition>,
        codes: &'a AddedCodes,
    ) -> Result<Self> {
        let file = document.main_file();
        let grid = recipe.grid()?;

        let year = match (edition.and_then(Edition::year), find_file_year(grid, file)) {
            (Some(given), Some(named)) if given != named => {
                bail!(file.error(format!("the file name says {named}, but --edition says {given}")))
            }
            (Some(year), _) | (_, Some(year)) => year,
            (None, None) => {
                bail!(file.error(format!(
                    "the file name has no year; give --edition, one of {}",
                    recipe.format_years()
                )))
            }
        };
        let layout = recipe.get_edition_layout(year, codes).with_context(|| file.to_string())?;
        let datum = determine_datum(document, layout, year)?;
        let mesh = determine_mesh(document, recipe.parse_file_name(file).mesh)?;
        Ok(Self { recipe, grid, codes, document, year, datum, mesh })
    }

    /// Returns the categories that the raster's cell values index, starting at 1.
    pub fn list_categories(&self) -> Result<Vec<Category>> {
        self.recipe.list_categories(&Edition::from_year(self.year), self.codes)
    }

    /// Returns the `.shp` or the GeoJSON file.
    pub fn main_file(&self) -> &'a FileEntry {
        self.document.main_file()
    }

    /// Returns the size of the file that [`Self::read_raster`] reads.
    pub fn table_bytes(&self) -> u64 {
        match self.document {
            Document::Shapefile(shapefile) => shapefile.dbf.size(),
            _ => self.main_file().size(),
        }
    }

    /// Reads the cells into a raster in which 0 means no data.
    pub fn read_raster(&self) -> Result<(Raster, RowCounts)> {
        let categories = self.list_categories()?;
        let code_list_name = self.recipe.get_code_list_name(self.year, self.codes)?;
        let builder =
            RasterBuilder::new(self.grid, self.mesh, &categories, self.codes, code_list_name);
        match self.document {
            Document::Shapefile(shapefile) => table::read_raster(shapefile, builder, self.year),
            document => features::read_raster(document, builder, self.datum, self.year),
        }
    }
}

/// Opens each of `inputs` that belongs to a grid layer.
pub fn open_grid_files<'a>(
    inputs: &'a [DetectedInput],
    edition: Option<&Edition>,
    codes: &'a AddedCodes,
) -> Vec<(&'a DetectedInput, Result<GridFile<'a>>)> {
    let open = |input: &'a DetectedInput| {
        let recipe = input.source.recipe().filter(|recipe| recipe.is_grid())?;
        Some((input, GridFile::open(recipe, &input.document, edition, codes)))
    };
    inputs.iter().filter_map(open).collect()
}

/// Selects one file for each layer, edition and mesh, and prefers JGD to the Tokyo datum. Fails if two
/// files in one datum have different cells.
pub fn select_one_per_mesh<'a>(
    files: &[GridFile<'a>],
    diagnostics: &mut Diagnostics,
) -> Result<Vec<GridFile<'a>>> {
    let mut selected = BTreeMap::new();
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.datum == Datum::Tokyo);
    for file in files {
        match selected.entry((&file.recipe.name, file.year, file.mesh)) {
            Entry::Vacant(slot) => drop(slot.insert(file)),
            Entry::Occupied(first) if first.get().datum != file.datum => {
                diagnostics
                    .add("files passed over: the same mesh is there in JGD", file.main_file());
            }
            Entry::Occupied(first) if first.get().read_raster()?.0 == file.read_raster()?.0 => {
                diagnostics.add("files passed over: another has the same cells", file.main_file());
            }
            Entry::Occupied(first) => {
                let mesh = file.mesh;
                let other = first.get().main_file();
                bail!(
                    file.main_file()
                        .error(format!("{other} gives other cells for mesh {mesh}; leave one out"))
                );
            }
        }
    }
    Ok(selected.into_values().collect())
}

/// Reads files of one layer, edition and datum in parallel. `on_read` is called after each file.
pub fn read_grid(files: &[GridFile<'_>], on_read: impl Fn(&GridFile<'_>) + Sync) -> Result<Grid> {
    let Some(first) = files.first() else { bail!("there is no grid to read") };
    let describe =
        |file: &GridFile<'_>| format!("{}@{} in {}", file.recipe.name, file.year, file.datum);
    if let Some(mismatched) = files.iter().find(|file| describe(file) != describe(first)) {
        let cause = format!(
            "the file is {}, but {} is {}; an archive holds one",
            describe(mismatched),
            first.main_file(),
            describe(first)
        );
        bail!(mismatched.main_file().error(cause));
    }
    let rasters = files
        .par_iter()
        .map(|file| Ok((file.mesh, file.read_raster().inspect(|_| on_read(file))?.0)));
    Ok(Grid {
        size: first.grid.cell,
        datum: first.datum,
        categories: first.list_categories()?,
        rasters: rasters.collect::<Result<_>>()?,
    })
}
