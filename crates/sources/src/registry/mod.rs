//! The sources of the building registry, and the catalog that lists them.
//!
//! To add a source, add its row to the table in `tochi_model`, implement [`RegistrySource`] in a new
//! module here, and add its line to [`get_registry_source`].

mod abr;
mod commons;
mod estat;
mod filings;
mod foursquare;
mod nominatim;
mod operator_sheet;
mod osm;
pub(crate) mod plateau;
mod public_registers;
mod wikidata;

use anyhow::Result;
use tochi_geo::Bounds;
use tochi_model::Source;

pub use self::nominatim::plan_reverse_lookup;
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::source::RegistrySource;

/// Returns the implementation of `source`.
pub fn get_registry_source(source: Source) -> &'static dyn RegistrySource {
    match source {
        Source::Plateau => &plateau::Plateau,
        Source::Osm => &osm::OpenStreetMap,
        Source::Estat => &estat::SmallAreas,
        Source::Abr => &abr::AddressBaseRegistry,
        Source::Wikidata => &wikidata::Wikidata,
        Source::Commons => &commons::Commons,
        Source::Jreit => &filings::JREIT,
        Source::Edinet => &filings::COMPANIES,
        Source::Green => &public_registers::GREEN_BUILDINGS,
        Source::Mankan => &public_registers::CERTIFIED_CONDOMINIUMS,
        Source::Own => &operator_sheet::OperatorSheet,
        Source::Foursquare => &foursquare::Foursquare,
        Source::Nominatim => &nominatim::Nominatim,
    }
}

/// Iterates over all sources in the order of [`Source::ALL`].
pub(crate) fn iter_registry_sources() -> impl Iterator<Item = &'static dyn RegistrySource> {
    Source::ALL.into_iter().map(get_registry_source)
}

/// Calls [`RegistrySource::read`] of `source`.
pub fn read_records(
    source: Source,
    document: &Document,
    window: Option<Bounds>,
    codes: &AddedCodes,
) -> Result<ParseResult> {
    get_registry_source(source).read(document, window, codes)
}

/// Returns [`RegistrySource::reader_version`] of `source`.
pub fn get_reader_version(source: Source) -> u32 {
    get_registry_source(source).reader_version()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn catalog_maps_each_source_to_its_implementation() {
        for source in Source::ALL {
            assert_eq!(get_registry_source(source).source(), source);
        }
    }
}
