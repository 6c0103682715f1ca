//! Reading published data: the API, the web pages, site reports and portfolio matching.

mod api;
mod building_values;
mod nearest;
mod ogc;
pub mod portfolio;
pub mod report;
pub mod web_pages;
