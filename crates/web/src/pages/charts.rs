//! Draws the charts of a site report (the summary of all layers at one location) as SVG, with no
//! script or inline style.

use askama::Template;
use tochi_model::Lang;
use tochi_query::site_report::{FeatureMatch, SalesYear};

/// A line chart of prices by year, whose vertical axis starts at 0.
#[derive(Template)]
#[template(path = "charts/prices.svg", escape = "html")]
pub struct PriceChart {
    title: String,
    points: Vec<[i32; 2]>,
    years: [u16; 2],
    /// The last price and the highest, each with its year.
    latest_label: String,
    peak_label: String,
}

impl PriceChart {
    // The plot area, in the SVG units of the template.
    const LEFT: f64 = 8.0;
    const WIDTH: f64 = 284.0;
    const BOTTOM: f64 = 92.0;
    const HEIGHT: f64 = 70.0;

    /// Returns `None` if `prices` has fewer than two years.
    fn new(title: &str, prices: &[(u16, i64)], lang: Lang) -> Option<Self> {
        let [(first_year, _), .., (last_year, latest_yen)] = *prices else { return None };
        let &(peak_year, peak_yen) = prices.iter().max_by_key(|&&(_, yen)| yen)?;
        let format_price =
            |year, yen| format!("{year}{}{}", lang.pick(": ", "年 "), lang.format_yen(yen));
        let to_svg_point = |&(year, yen): &(u16, i64)| {
            [
                Self::LEFT
                    + Self::WIDTH * f64::from(year - first_year)
                        / f64::from(last_year - first_year),
                Self::BOTTOM - Self::HEIGHT * yen as f64 / peak_yen.max(1) as f64,
            ]
            .map(|coordinate| coordinate.round() as i32)
        };
        Some(Self {
            title: title.into(),
            points: prices.iter().map(to_svg_point).collect(),
            years: [first_year, last_year],
            latest_label: format_price(last_year, latest_yen),
            peak_label: format!(
                "{} {}",
                lang.pick("Peak in", "最高"),
                format_price(peak_year, peak_yen)
            ),
        })
    }
}

/// Charts the price history of a land price survey site, if it has one.
pub fn build_land_price_chart(site: &FeatureMatch, lang: Lang) -> Option<PriceChart> {
    PriceChart::new(
        lang.pick("Price of 1 m², nearest site", "最寄り地点のm²単価"),
        &Vec::from_iter(site.price_history()),
        lang,
    )
}

/// Charts the median sale price of each year.
pub fn build_sales_chart(years: &[SalesYear], lang: Lang) -> Option<PriceChart> {
    let medians: Vec<_> =
        years.iter().filter_map(|sales| Some((sales.year, sales.median_price_yen?))).collect();
    PriceChart::new(lang.pick("Median price", "総額の中央値"), &medians, lang)
}

/// The strata of a boring log, with its N-values beside them.
#[derive(Template)]
#[template(path = "charts/boring.svg", escape = "html")]
pub struct BoringChart {
    title: &'static str,
    strata: Vec<StratumBar>,
    /// The SVG position of each standard penetration test.
    tests: Vec<[i32; 2]>,
    water_level_y: Option<i32>,
}

/// The rectangle of one stratum, in SVG units.
struct StratumBar {
    top: i32,
    height: i32,
    color: &'static str,
    soil: String,
    bottom_m: f64,
}

impl BoringChart {
    // The plot area of the N-values, in the SVG units of the template. The strata share its
    // vertical range.
    const TOP: f64 = 24.0;
    const HEIGHT: f64 = 210.0;
    const LEFT: f64 = 190.0;
    const WIDTH: f64 = 100.0;
}

const UNKNOWN_SOIL_COLOR: &str = "#dcd8d0";

/// Returns the color of the last soil type in `soil`, which is the main one: 砂質シルト is a sandy silt.
fn get_soil_color(soil: &str) -> &'static str {
    let soil_colors = [
        ("粘土", "#9fb8cf"),   // clay
        ("粘性土", "#9fb8cf"), // cohesive soil
        ("シルト", "#c2d6dc"), // silt
        ("砂", "#ecd98f"),     // sand
        ("礫", "#d9a866"),     // gravel
        ("ローム", "#c99f86"), // loam
        ("腐植", "#8d7b6c"),   // humus
        ("岩", "#a3a89b"),     // rock
    ];
    soil_colors
        .into_iter()
        .filter_map(|(word, color)| Some((soil.rfind(word)?, color)))
        .max()
        .map_or(UNKNOWN_SOIL_COLOR, |(_, color)| color)
}

/// Charts a boring log, or returns `None` if the feature has no depths.
pub fn build_boring_chart(boring: &FeatureMatch, lang: Lang) -> Option<BoringChart> {
    /// An N-value is the blow count of a standard penetration test, which stops at 50 blows.
    const MAX_N_VALUE: f64 = 50.0;
    let strata = boring.strata();
    let tests = boring.n_values();
    let max_depth_m = strata
        .iter()
        .filter_map(|stratum| stratum.bottom_m)
        .chain(tests.iter().map(|&(depth_m, _)| depth_m))
        .reduce(f64::max)
        .filter(|&metres| metres > 0.0)?;
    let depth_to_y = |metres: f64| {
        (BoringChart::TOP + BoringChart::HEIGHT * metres / max_depth_m).round() as i32
    };
    let n_value_to_x = |n_value: f64| {
        (BoringChart::LEFT + BoringChart::WIDTH * n_value.min(MAX_N_VALUE) / MAX_N_VALUE) as i32
    };
    let strata = strata.into_iter().filter_map(|stratum| {
        let (top, bottom) = stratum.top_m.zip(stratum.bottom_m)?;
        Some(StratumBar {
            top: depth_to_y(top),
            height: (depth_to_y(bottom) - depth_to_y(top)).max(0),
            color: get_soil_color(&stratum.soil),
            soil: stratum.soil,
            bottom_m: bottom,
        })
    });
    Some(BoringChart {
        title: lang.pick("Nearest boring", "最寄りの柱状図"),
        strata: strata.collect(),
        tests: tests
            .iter()
            .map(|&(depth_m, n_value)| [n_value_to_x(n_value), depth_to_y(depth_m)])
            .collect(),
        water_level_y: boring
            .values
            .get_number("water_level_m")
            .filter(|metres| (0.0..=max_depth_m).contains(metres))
            .map(depth_to_y),
    })
}
