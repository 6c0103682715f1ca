//! Each built-in layer, user recipes, and the releases that publish them.

mod borings;
mod cadastre;
mod cells;
mod file_variants;
mod groups;
pub mod hazards;
mod incremental_builds;
mod land_price;
pub mod land_price_years;
pub mod landuse;
mod neighbourhood;
mod population;
mod recipes;
pub mod releases;
pub mod sales;
mod zones;
mod zoning;
