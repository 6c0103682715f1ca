//! Describes the code lists of a layer, so that unknown codes can be reviewed and the publisher's
//! revisions detected.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::http::Request;
use crate::recipe::{CodeTable, DataSource, EDITIONS_TABLE, GridLayout, Recipe};
use crate::source::CodeList;

/// Returns one list for each code table of `recipe`. A grid also has a list of its editions.
pub(crate) fn list_code_lists(recipe: &Arc<Recipe>) -> Vec<CodeList> {
    if let Some(grid) = &recipe.grid {
        return list_grid_code_lists(recipe, grid);
    }
    let tables = recipe.features.iter().flat_map(|layout| &layout.tables);
    tables.map(|(name, table)| describe_feature_table(recipe, name, table)).collect()
}

fn describe_feature_table(recipe: &Arc<Recipe>, name: &str, table: &CodeTable) -> CodeList {
    let meanings: BTreeSet<_> = table.codes.values().collect();
    let maps_to_legend = recipe.about.legend.iter().any(|entry| meanings.contains(&entry.class));
    CodeList {
        name: recipe.format_code_list_name(name),
        source: DataSource::Layer(Arc::clone(recipe)),
        built_in: table.codes.keys().cloned().collect(),
        classes: if maps_to_legend {
            list_legend_classes(recipe)
        } else {
            meanings.into_iter().map(|meaning| [meaning.clone(), meaning.clone()]).collect()
        },
        official_request: table.page.as_deref().map(|page| build_page_request(recipe, page)),
    }
}

fn list_grid_code_lists(recipe: &Arc<Recipe>, grid: &GridLayout) -> Vec<CodeList> {
    let tables = grid.tables.iter().map(|(table, codes)| CodeList {
        name: recipe.format_code_list_name(table),
        source: DataSource::Layer(Arc::clone(recipe)),
        built_in: codes.keys().chain(&grid.no_data).cloned().collect(),
        classes: list_legend_classes(recipe),
        official_request: grid
            .code_list
            .as_ref()
            .map(|prefix| build_page_request(recipe, &format!("{prefix}{table}"))),
    });
    let years: Vec<_> = grid.editions.keys().map(u16::to_string).collect();
    let editions = CodeList {
        name: recipe.format_code_list_name(EDITIONS_TABLE),
        source: DataSource::Layer(Arc::clone(recipe)),
        classes: years.iter().map(|year| [year.clone(), year.clone()]).collect(),
        built_in: years,
        official_request: None,
    };
    tables.chain([editions]).collect()
}

/// Returns each class of the legend with its Japanese label.
fn list_legend_classes(recipe: &Recipe) -> Vec<[String; 2]> {
    recipe.about.legend.iter().map(|entry| [entry.class.clone(), entry.label_ja.clone()]).collect()
}

/// Returns the request for the code list `page` of 国土数値情報.
fn build_page_request(recipe: &Recipe, page: &str) -> Request {
    Request::new(recipe, "ksj_url", format!("gml/codelist/{page}.html"), "codes.html")
}
