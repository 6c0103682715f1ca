//! Assembles a site report from the findings of each section's layers.

use std::cell::RefCell;

use anyhow::Result;
use tochi_geo::{MeshCode, Municipality};
use tochi_model::layer::{OptionalHazard, ReportSection, format_gather_command};
use tochi_model::{Building, Field};
use tochi_store::Tx;

use super::building_values::BuildingValues;
use super::finder::Finder;
use super::live_layers::{LiveLayers, ReportLayer};
use super::types::{Finding, FindingStatus, SiteReport, UnloadedLayers};
use crate::buildings::pages::{self, BuildingRef, Page};
use crate::buildings::spatial;
use crate::geocode::{BuildingSummary, Subject};
use crate::layers::reader::LayerReader;

/// The maximum distance from a position to the building that is reported as its nearest.
const MAX_NEIGHBOUR_DISTANCE_M: f64 = 30.0;

/// Builds any number of reports from the releases that were live when it was created.
pub struct Reporter<'a> {
    layers: LiveLayers<'a>,
}

impl<'a> Reporter<'a> {
    /// Takes a snapshot of the live releases.
    pub fn new(tx: &dyn Tx, layer_reader: &'a LayerReader) -> Result<Self> {
        Ok(Self { layers: LiveLayers::load(tx, layer_reader)? })
    }

    /// Returns the layers of `section`, in the order of the report.
    pub(crate) fn list_layers(&self, section: ReportSection) -> impl Iterator<Item = &ReportLayer> {
        self.layers.list_section(section)
    }

    /// Returns the layers that are not loaded, with the command that loads them for `area`.
    pub(crate) fn list_unloaded_layers(&self, area: &str) -> Option<UnloadedLayers> {
        let all_layers = self.layers.layers.iter();
        let missing = all_layers.clone().filter(|layer| layer.is_missing);
        let mut layers: Vec<_> = missing.filter_map(|layer| layer.built_in).collect();
        layers.sort_by_key(|layer| layer.placement.section as u8);
        let names: Vec<_> = layers.iter().map(|layer| layer.name).collect();
        let loaded_names: Vec<_> = all_layers
            .filter_map(|layer| Some(layer.editions.first()?.manifest.spec.layer.as_str()))
            .collect();
        (!layers.is_empty()).then(|| UnloadedLayers {
            command: format_gather_command(area, &names, &loaded_names),
            layers,
        })
    }

    /// Loads the page of the building of `subject`, with its latest values.
    pub(crate) fn load_page(tx: &dyn Tx, subject: &Subject) -> Result<Option<Page>> {
        let Some((id, _)) = &subject.building else { return Ok(None) };
        let page = pages::find_page(tx, &BuildingRef::Id(*id), None)?;
        page.map(|page| page.filter_as_of(None)).transpose()
    }

    /// Builds the report for `subject`.
    pub fn build_report(&self, tx: &dyn Tx, subject: Subject) -> Result<SiteReport> {
        let page = Self::load_page(tx, &subject)?;
        self.build_report_with_page(tx, subject, page.as_ref())
    }

    /// Builds the report for `subject`. If that has a building, `page` must have its latest values.
    pub fn build_report_with_page(
        &self,
        tx: &dyn Tx,
        subject: Subject,
        page: Option<&Page>,
    ) -> Result<SiteReport> {
        let point = subject.point;
        let report = self.build_findings(tx, subject, page)?;
        let area = report.municipality_code.clone();
        let area = area.unwrap_or_else(|| MeshCode::containing(point).to_string());
        Ok(SiteReport { not_loaded: self.list_unloaded_layers(&area), ..report })
    }

    /// Builds the report without `not_loaded`, which is the same for every row of a spreadsheet.
    pub(crate) fn build_findings(
        &self,
        tx: &dyn Tx,
        subject: Subject,
        page: Option<&Page>,
    ) -> Result<SiteReport> {
        let Subject { point, building: identified_building, address, match_note } = subject;
        let building = identified_building.as_ref().map(|(_, building)| building);
        let neighbour = match building {
            Some(_) => None,
            None => spatial::find_buildings_near(tx, point, MAX_NEIGHBOUR_DISTANCE_M)?
                .into_iter()
                .next(),
        };
        let address_city =
            address.as_ref().and_then(|address| address.city_code.as_ref()?.parse().ok());
        let mut finder = Finder {
            layers: &self.layers,
            point,
            footprint: building.and_then(Building::footprint),
            city: building.and_then(Building::municipality).or(address_city),
            last_search: RefCell::default(),
        };
        if finder.city.is_none() {
            finder.city = finder.find_municipality()?;
        }

        // The town comes from the building, the address, or a neighbour in the same municipality.
        let town = building
            .and_then(get_town)
            .or_else(|| address_city.zip(address.as_ref()?.town.clone()))
            .or_else(|| {
                let (_, neighbour, _) = neighbour.as_ref()?;
                get_town(neighbour).filter(|(neighbour_city, _)| {
                    finder.city.is_none_or(|city| city == *neighbour_city)
                })
            });
        let building_values = page.map(BuildingValues::new);
        let find_section = |section| -> Result<Vec<Finding>> {
            let mut section_findings = Vec::new();
            for layer in self.layers.list_section(section) {
                let mut findings = finder.find_for_each_kind(layer)?;
                if let Some((values, built_in)) = building_values.as_ref().zip(layer.built_in) {
                    values.add_to_findings(built_in, &mut findings)?;
                }
                findings.retain(|finding| {
                    layer.is_missing || finding.status != FindingStatus::NotLoaded
                });
                section_findings.extend(findings);
            }
            Ok(section_findings)
        };
        let hazards = find_section(ReportSection::Hazards)?;
        let (match_note, match_note_ja) =
            match_note.map(|[english, japanese]| (english, japanese)).unzip();
        Ok(SiteReport {
            lat: point.lat(),
            lon: point.lon(),
            synthetic: self.layers.is_synthetic,
            building: identified_building
                .as_ref()
                .map(|(id, building)| BuildingSummary::new(*id, building)),
            nearest_building: neighbour.as_ref().map(|(id, building, distance_m)| {
                BuildingSummary {
                    distance_m: Some(distance_m.round()),
                    ..BuildingSummary::new(*id, building)
                }
            }),
            municipality_code: finder.city.map(|city| city.to_string()),
            parcels: finder.find_for_all_kinds(ReportSection::Parcels)?,
            not_assessed: list_not_assessed(&hazards),
            not_loaded: None,
            hazards,
            zoning: find_section(ReportSection::Zoning)?,
            neighbourhood: find_section(ReportSection::Neighbourhood)?,
            land_use: finder.find_for_each_edition(ReportSection::LandUse)?,
            population: finder.find_for_all_kinds(ReportSection::Population)?,
            future_population: find_section(ReportSection::FuturePopulation)?,
            land_prices: find_section(ReportSection::LandPrices)?,
            borings: finder.find_for_all_kinds(ReportSection::Borings)?,
            transactions: finder.find_sales(town)?,
            others: find_section(ReportSection::Others)?,
            address,
            match_note,
            match_note_ja,
        })
    }
}

/// Returns the optional hazards for which none of `hazards` has a value.
fn list_not_assessed(hazards: &[Finding]) -> Vec<OptionalHazard> {
    let mut not_assessed = Vec::from(OptionalHazard::ALL);
    for hazard in hazards.iter().filter_map(Finding::find_assessed_hazard) {
        not_assessed.retain(|&other| other != hazard);
    }
    not_assessed
}

/// Returns the municipality and the name of the machi-aza of `building`.
fn get_town(building: &Building) -> Option<(Municipality, String)> {
    Some((building.municipality()?, building.get_value(Field::MachiAza)?.as_text()?.to_owned()))
}
