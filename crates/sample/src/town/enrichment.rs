//! Writes one file of each source in [`enrichers`], all about the synthetic town's tallest tower.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Town, to_shape};
use crate::{enrichers, pack};

impl Town {
    /// Writes the files into a subdirectory of `directory`, and returns that subdirectory.
    pub fn write_enrichment_files(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let tower = self
            .buildings
            .iter()
            .max_by_key(|building| building.floors)
            .context("the town has no building")?;
        let name = tower.name.as_deref().unwrap_or_default();
        let centroid = to_shape(&tower.footprint).context("the tower has no outline")?.centroid();
        let area = self
            .areas
            .iter()
            .find(|area| to_shape(&area.boundary).is_some_and(|shape| shape.contains(centroid)))
            .context("the tower is in no area")?;
        let position = [centroid.lon(), centroid.lat()];
        let address = format!("埼玉県{}{}", area.city, area.name);
        let floors = tower.floors.unwrap_or_default();

        // Q3710 is the Wikidata item for the foot.
        let wikidata_values = [
            ("name", name),
            ("height", "410"),
            ("heightUnit", "Q3710"),
            ("image", "Special:FilePath/Tower.png"),
        ];
        let fund_properties = enrichers::build_html_table(&[
            "物件名|所在地|構造・階数|延床面積(㎡)",
            &format!("{name}(注1)|{address}|SRC造 地下3階付{floors}階建|48,210.55"),
        ]);
        let company_facilities =
            enrichers::build_html_table(&["事業所名|所在地", &format!("{name}|{address}")]);
        let green_building_list = format!(
            "建物番号,建物名,所在地,延べ面積,届出状況\r\n1,{name},{address},47900,完了\r\n"
        );
        let certified_condominium_list = enrichers::build_html_table(&[
            "認定日|マンション名|所在地",
            &format!("令和5年4月3日|{name}|{address}"),
        ]);
        let portfolio = format!("物件,住所,用途,取得価格\n{name},{address},オフィス,9000000000\n");
        let portfolio_mapping = "label = 'portfolio'\npublic = ['use']\n\
                   [columns]\nname = '物件'\naddress = '住所'\nuse = '用途'\n";
        let mut reverse_response =
            enrichers::build_reverse_response("11", &area.city, &area.name, "");
        reverse_response["lat"] = position[1].to_string().into();
        reverse_response["lon"] = position[0].to_string().into();
        let files: [(&str, Vec<u8>); 11] = [
            (
                "wikidata.json",
                enrichers::build_wikidata_response(&[enrichers::build_wikidata_row(
                    "Q0",
                    position,
                    &wikidata_values,
                )])
                .into(),
            ),
            ("tower.json", enrichers::build_photo_description("Tower.png", "").into()),
            ("tower.png", enrichers::draw_photo()?),
            (
                "fund.xbrl",
                enrichers::build_filing("G00000", "2024-06-30", false, &fund_properties).into(),
            ),
            (
                "company.xbrl",
                enrichers::build_filing("E00000", "2024-03-31", false, &company_facilities).into(),
            ),
            ("green.csv", pack::encode_cp932(&green_building_list)),
            ("mankan.html", certified_condominium_list.into()),
            ("portfolio.csv", portfolio.into()),
            ("portfolio.toml", portfolio_mapping.into()),
            (
                "places.parquet",
                enrichers::build_foursquare_file(&[("0", "喫茶まぼろし", position, "")])?,
            ),
            ("reverse.json", reverse_response.to_string().into()),
        ];
        let subdirectory = directory.join("enrichers");
        std::fs::create_dir_all(&subdirectory)?;
        files
            .iter()
            .try_for_each(|(name, bytes)| std::fs::write(subdirectory.join(name), bytes))?;
        Ok(vec![subdirectory])
    }
}
