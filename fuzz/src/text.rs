//! The fuzz target for text: user input, recipes (the TOML that configures a layer) and publishers' web
//! pages.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use tochi_address::{AddressKey, City, CityIndex, Gazetteer, NumberIndex, Town, TownIndex};
use tochi_geo::{AreaCode, AreaList, Crs, MeshCode, Municipality};
use tochi_model::{Edition, Instant};
use tochi_query::buildings::pages::BuildingRef;
use tochi_query::buildings::spatial;
use tochi_query::geocode::locate::LocationQuery;
use tochi_query::layers::reader;
use tochi_sources::layers::fetch::ksj::DatasetPage;
use tochi_sources::{AddedCodes, Recipe};

/// The initial corpus: addresses, IDs, dates, a position, an area list, a CRS and a download page.
pub const SEEDS: [&str; 10] = [
    "〒100-0001 埼玉県架空市本町三丁目２番１号 山田ビル（旧館）３階",
    "架空市大字川原字北二十三ノ4",
    "DNK-0000-0000-0000",
    "osm:way/123",
    "令和3年4月1日",
    "2021-03-01T12:00:00+09:00",
    "35.68, 139.76",
    "13,40-46",
    r#"PROJCS["JGD2011 / Japan Plane Rectangular CS IX",GEOGCS["JGD2011"],AUTHORITY["EPSG","6677"]]"#,
    "<table><tr><td>2021年</td><td>1.5MB</td><td><a onclick=\"javascript:DownLd('1.5MB','a.zip','../data/a.zip' ,this);\">a.zip</a></td></tr></table>",
];

/// A gazetteer of one city, with towns whose names are easy to confuse.
struct OneCity;

impl Gazetteer for OneCity {
    type Error = Infallible;

    fn get_cities(&self) -> Arc<CityIndex> {
        static CITIES: LazyLock<Arc<CityIndex>> = LazyLock::new(|| {
            let city = |code| City {
                code,
                county: String::new(),
                city: "架空市".into(),
                ward: String::new(),
                point: None,
            };
            CityIndex::new("11999".parse().into_iter().map(city).collect()).into()
        });
        Arc::clone(&CITIES)
    }

    fn load_towns(&mut self, _: Municipality) -> Result<Arc<TownIndex>, Infallible> {
        static TOWNS: LazyLock<Arc<TownIndex>> = LazyLock::new(|| {
            let names = [
                ["本町", "３丁目", ""],
                ["本町", "", ""],
                ["大字川原", "", "字北"],
                ["一番町", "四丁目", ""],
                ["北二十三条", "", ""],
            ];
            let town = |parts: [&str; 3]| Town {
                id: parts.concat(),
                parts: parts.map(Into::into),
                postcode: "1000001".into(),
                point: None,
            };
            TownIndex::new(names.map(town).into()).into()
        });
        Ok(Arc::clone(&TOWNS))
    }

    fn find_cities_by_town_keys(&mut self, _: &[String]) -> Result<Vec<Municipality>, Infallible> {
        Ok("11999".parse().into_iter().collect())
    }

    fn load_numbers(
        &mut self,
        _: Municipality,
        _: &str,
    ) -> Result<Rc<[NumberIndex; 3]>, Infallible> {
        Ok(["2", "2-1", "23-4"].map(|number| NumberIndex::new(vec![(number.into(), None)])).into())
    }
}

/// Passes `text` to every text parser, and discards the results.
pub fn fuzz_parsers(text: &str) {
    if let Ok(query) = LocationQuery::from_text(text) {
        drop((
            tochi_address::parse(&query.address, &mut OneCity),
            AddressKey::from_address(text),
            tochi_address::build_name_key(text),
        ));
    }
    drop((
        text.parse::<BuildingRef>(),
        text.parse::<Edition>(),
        text.parse::<Instant>(),
        text.parse::<Crs>(),
    ));
    drop((text.parse::<AreaList>(), text.parse::<AreaCode>(), text.parse::<MeshCode>()));
    drop((text.parse::<spatial::Cursor>(), text.parse::<reader::FeatureCursor>()));
    if text.starts_with('<') {
        drop(DatasetPage::parse(text));
    }
    if let Ok(recipe) = Recipe::parse(text, "") {
        let edition = Edition::from_year(2021);
        drop((
            recipe.list_field_labels(),
            recipe.drawing(),
            recipe.list_categories(&edition, &AddedCodes::default()),
        ));
        std::hint::black_box((
            recipe.find_restricted_terms(&edition, None),
            recipe.is_compatible_with(&recipe, 2021),
        ));
    }
}
