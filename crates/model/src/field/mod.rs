//! Defines [`Field`] and each field's metadata: labels, unit, source precedence, tolerance and output
//! columns.
//!
//! To add a field, add a row to `define_fields!`, and set the field in the parser of each source that
//! provides it.

mod classes;
mod columns;
mod hazards;
mod spec;
mod value;

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr};
use utoipa::ToSchema;

use self::classes::{AREA_DIVISIONS, FIRE_ZONES, FIREPROOF_CLASSES, USE_ZONES};
pub use self::classes::{Class, STRUCTURES, USES};
pub use self::columns::{DerivedColumn, HAZARDS_COLUMN};
pub use self::hazards::{
    Inundation, Inundations, LandslideClass, LandslidePhenomenon, LandslideZone, Rainfall,
};
use self::spec::ExportType::{Float, Integer, Text};
pub use self::spec::{ExportType, FieldSpec, Tolerance};
pub use self::value::Value;
use crate::lang::Lang;
use crate::source::FieldGroup;

/// Defines [`Field`] and its table from rows of the form `Variant => FieldSpec`.
macro_rules! define_fields {
    ($($(#[doc = $doc:tt])* $variant:ident => $spec:expr,)+) => {
        /// An attribute of a source record or of a building. Pages list fields in this order.
        #[derive(
            Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize, ToSchema, EnumCount, IntoStaticStr,
        )]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum Field {$(
            $(#[doc = $doc])*
            $variant,
        )+}

        impl Field {
            /// All fields, in the order of the table.
            pub const ALL: [Self; <Field as EnumCount>::COUNT] = [$(Self::$variant),+];
        }

        const FIELD_TABLE: &[FieldSpec] = &[$($spec),+];
    };
}

// A variant's name in snake case is stored, so it must never change. A stored `Building` lists its
// values in the order of these rows, so a row may be inserted anywhere, but must not be reordered.
define_fields! {
    Name => FieldSpec::published("Name", "名称", FieldGroup::Name)
        .with_tolerance(Tolerance::SameName)
        .with_export_column("name", Text)
        .with_match_column("building_name"),
    NameEn => FieldSpec::published("English name", "英語名", FieldGroup::Name)
        .with_tolerance(Tolerance::SameName),
    Address => FieldSpec::published("Address", "所在地", FieldGroup::Address)
        .with_tolerance(Tolerance::CompatibleAddress)
        .with_export_column("address", Text),
    Use => FieldSpec::published("Use", "用途", FieldGroup::Attributes)
        .with_classes(USES)
        .with_tolerance(Tolerance::SameClass)
        .with_export_column("use", Text)
        .with_match_column("building_use"),
    Structure => FieldSpec::published("Structure", "構造", FieldGroup::Attributes)
        .with_classes(STRUCTURES)
        .with_tolerance(Tolerance::SameClass)
        .with_export_column("structure", Text)
        .with_match_column("structure"),
    HeightM => FieldSpec::published("Height", "高さ", FieldGroup::Height)
        .with_unit(" m")
        .with_tolerance(Tolerance::Numeric { relative: 0.1, absolute: 1.0 })
        .with_export_column("height_m", Float)
        .with_match_column("height_m"),
    FloorsAbove => FieldSpec::published("Floors above ground", "地上階数", FieldGroup::Attributes)
        .with_export_column("floors_above", Integer)
        .with_match_column("floors_above"),
    FloorsBelow => FieldSpec::published("Floors below ground", "地下階数", FieldGroup::Attributes)
        .with_export_column("floors_below", Integer),
    /// The year of construction.
    Built => FieldSpec::published("Built", "建築年", FieldGroup::Attributes)
        .with_export_column("built", Integer)
        .with_match_column("built"),
    FloorAreaM2 => FieldSpec::published("Floor area", "延床面積", FieldGroup::Attributes)
        .with_unit(" m²")
        .with_tolerance(Tolerance::Numeric { relative: 0.1, absolute: 0.0 })
        .with_export_column("floor_area_m2", Float)
        .with_match_column("floor_area_m2"),
    Footprint => FieldSpec::published("Footprint", "外形", FieldGroup::Footprint)
        .with_tolerance(Tolerance::MinIou(0.8)),
    /// The centroid of the footprint. It is computed for display, and never stored.
    Centroid => FieldSpec::internal("Centroid", "重心"),
    Prefecture => FieldSpec::published("Prefecture", "都道府県", FieldGroup::Area)
        .with_export_column("prefecture", Text),
    Municipality => FieldSpec::published("Municipality", "市区町村", FieldGroup::Area)
        .with_tolerance(Tolerance::NestedMunicipality)
        .with_export_column("municipality", Text)
        .with_code_column("municipality_code"),
    /// The town or village section (町字) within a municipality.
    MachiAza => FieldSpec::published("Machi-aza", "町字", FieldGroup::Area)
        .with_tolerance(Tolerance::SameAddress)
        .with_export_column("machi_aza", Text)
        .with_code_column("machi_aza_code"),
    /// The ID of the building's Wikidata item.
    Wikidata => FieldSpec::published("Wikidata", "ウィキデータ", FieldGroup::Name),
    /// The date on which a condominium's management plan was certified (管理計画認定).
    Certified => FieldSpec::published("Management plan certified", "管理計画認定日", FieldGroup::Certification),
    /// The fund or company whose securities report lists the building.
    ReportedBy => FieldSpec::published("Reported by", "報告者", FieldGroup::Filing),
    /// The height above sea level of the base of the building's 3D model.
    GroundElevationM => FieldSpec::published("Ground elevation", "地盤高", FieldGroup::Survey)
        .with_unit(" m")
        .with_tolerance(Tolerance::Numeric { relative: 0.0, absolute: 1.0 })
        .with_export_column("ground_elevation_m", Float),
    FireproofClass => FieldSpec::published("Fireproof class", "耐火構造種別", FieldGroup::Survey)
        .with_classes(FIREPROOF_CLASSES)
        .with_export_column("fireproof_class", Text),
    /// The use in the municipality's own classification, with its Japanese name.
    DetailedUse => FieldSpec::published("Detailed use", "詳細用途", FieldGroup::Survey)
        .with_tolerance(Tolerance::SameClass)
        .with_export_column("detailed_use", Text),
    SiteAreaM2 => FieldSpec::published("Site area", "敷地面積", FieldGroup::Survey)
        .with_unit(" m²")
        .with_tolerance(Tolerance::Numeric { relative: 0.1, absolute: 0.0 })
        .with_export_column("site_area_m2", Float),
    /// The stated area that the building covers (建築面積), which is not computed from its footprint.
    BuildingAreaM2 => FieldSpec::published("Building area", "建築面積", FieldGroup::Survey)
        .with_unit(" m²")
        .with_tolerance(Tolerance::Numeric { relative: 0.1, absolute: 0.0 })
        .with_export_column("building_area_m2", Float),
    /// The building's 不動産ID: 13 digits, a hyphen and 4 characters.
    RealEstateId => FieldSpec::published("Real estate ID", "不動産ID", FieldGroup::Survey)
        .with_export_column("real_estate_id", Text),
    UseZone => FieldSpec::published("Use zone", "用途地域", FieldGroup::Zoning)
        .with_classes(USE_ZONES)
        .with_export_column("use_zone", Text),
    AreaDivision => FieldSpec::published("Area division", "区域区分", FieldGroup::Zoning)
        .with_classes(AREA_DIVISIONS)
        .with_export_column("area_division", Text),
    /// The limit of the building area, as a percentage of the site area.
    CoveragePercent => FieldSpec::published("Coverage ratio limit", "指定建蔽率", FieldGroup::Zoning)
        .with_unit("%")
        .with_export_column("coverage_percent", Float),
    /// The limit of the floor area, as a percentage of the site area.
    FloorAreaPercent => FieldSpec::published("Floor area ratio limit", "指定容積率", FieldGroup::Zoning)
        .with_unit("%")
        .with_export_column("floor_area_percent", Float),
    FireZone => FieldSpec::published("Fire zone", "防火地域・準防火地域", FieldGroup::Zoning)
        .with_classes(FIRE_ZONES)
        .with_tolerance(Tolerance::SameClass)
        .with_export_column("fire_zone", Text),
    /// The Japanese names of the building's further zones (地域地区), such as a second use zone.
    OtherZones => FieldSpec::published("Other zones", "その他の地域地区", FieldGroup::Zoning)
        .with_export_column("other_zones", Text),
    /// The depths of river floods, by river and rainfall.
    Flood => FieldSpec::published("River flood", "洪水浸水想定", FieldGroup::Hazards)
        .with_derived_columns(columns::FLOOD_COLUMNS),
    Tsunami => FieldSpec::published("Tsunami", "津波浸水想定", FieldGroup::Hazards)
        .with_derived_columns(columns::TSUNAMI_COLUMNS),
    StormSurge => FieldSpec::published("Storm surge", "高潮浸水想定", FieldGroup::Hazards)
        .with_derived_columns(columns::STORM_SURGE_COLUMNS),
    InlandFlood => FieldSpec::published("Inland flood", "内水浸水想定", FieldGroup::Hazards)
        .with_derived_columns(columns::INLAND_FLOOD_COLUMNS),
    ReservoirFlood => FieldSpec::published("Reservoir flood", "ため池浸水想定", FieldGroup::Hazards)
        .with_derived_columns(columns::RESERVOIR_FLOOD_COLUMNS),
    Landslide => FieldSpec::published("Landslide zones", "土砂災害警戒区域", FieldGroup::Hazards)
        .with_derived_columns(columns::LANDSLIDE_COLUMNS),
    /// The boundary polygon of a census small area (小地域).
    Boundary => FieldSpec::internal("Boundary", "境界"),
    /// The year in which the source last surveyed the building. It does not affect precedence.
    SurveyYear => FieldSpec::internal("Surveyed", "調査年"),
    /// The header line of a table of the Address Base Registry.
    Heading => FieldSpec::internal("Heading", "見出し"),
    /// The data lines of a table of the Address Base Registry.
    Rows => FieldSpec::internal("Rows", "行"),
    /// The coordinates of a record that has no footprint.
    Position => FieldSpec::internal("Position", "位置"),
    /// The category of a shop or an office in its source's terms, such as `shop=bakery`.
    VenueKind => FieldSpec::internal("Kind", "種別"),
    /// The ID of the building in PLATEAU (Japan's 3D city model dataset) from which an OpenStreetMap
    /// footprint was copied.
    PlateauRef => FieldSpec::internal("PLATEAU ID", "建物ID"),
    /// The name by which a row of a building list without coordinates, such as a fund's securities
    /// report, is matched to a building.
    MatchName => FieldSpec::internal("Listed name", "記載名称"),
    /// The address by which a row of a building list without coordinates is matched to a building.
    MatchAddress => FieldSpec::internal("Listed address", "記載所在地"),
    /// The title of a Wikidata item's photo on Wikimedia Commons.
    Image => FieldSpec::internal("Image", "画像"),
    /// A photo's author, licence and hash, as JSON text. [`Record::photo`](crate::Record::photo) parses it.
    Photo => FieldSpec::internal("Photo", "写真"),
}

impl Field {
    /// Returns the field's metadata.
    pub const fn spec(self) -> &'static FieldSpec {
        &FIELD_TABLE[self as usize]
    }

    /// Returns the name that the database and JSON use.
    ///
    /// ```
    /// use tochi_model::{Field, Lang};
    ///
    /// assert_eq!(Field::HeightM.name(), "height_m");
    /// assert_eq!(Field::HeightM.label(Lang::Ja), "高さ");
    /// ```
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the field's display label in `lang`.
    pub fn label(self, lang: Lang) -> &'static str {
        lang.select(self.spec().labels)
    }

    /// Returns the text that is appended to a numeric value, such as `" m"`, or an empty string.
    pub fn unit_suffix(self) -> &'static str {
        self.spec().unit_suffix
    }

    /// Returns the classes that the field's coded values map to, if it has any.
    pub fn classes(self) -> &'static [Class] {
        self.spec().classes
    }

    /// Returns whether the field's value is a list of hazard entries.
    pub fn is_hazard(self) -> bool {
        self.spec().precedence_group == Some(FieldGroup::Hazards)
    }

    /// Returns whether a record's value of this field is copied to the record's building, as a
    /// [`Claim`](crate::Claim).
    pub fn is_published(self) -> bool {
        self.spec().precedence_group.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_each_field_is_its_json_name() {
        for field in Field::ALL {
            assert_eq!(serde_json::json!(field), field.name());
        }
    }

    #[test]
    fn only_published_fields_are_exported() {
        for field in Field::ALL.into_iter().filter(|field| !field.is_published()) {
            assert!(field.spec().export_column.is_none(), "{field:?}");
            assert!(field.spec().match_column.is_none(), "{field:?}");
        }
    }
}
