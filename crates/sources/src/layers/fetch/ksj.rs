//! Scrapes a dataset's files and terms of use from the pages of the National Land Numerical Information
//! (国土数値情報, KSJ).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use scraper::{ElementRef, Selector};
use serde::Deserialize;
use tochi_formats::table::text_table;
use tochi_geo::Region;
use tochi_model::Edition;
use tochi_model::layer::FileList;
use url::Url;

use super::Selection;
use super::ksj_terms::find_restricted_terms;
use crate::http::{Client, DownloadSpec, Probe, Request, RequestPolicy};
use crate::probes;
use crate::recipe::{DatasetLayout, FileNameInfo, Recipe};

/// A placeholder base for resolving a page's relative links. It is never requested.
const PAGE_BASE_URL: &str = "https://ksj.invalid/ksj/gml/datalist/";
/// The setting that holds the site's base URL.
pub(super) const URL_SETTING: &str = "ksj_url";
/// The path of the list of all datasets.
const INDEX_PATH: &str = "gml/gml_datalist.html";
const TERMS_HEADING: &str = "使用許諾条件";

/// The download page of one dataset.
#[derive(Debug, Default)]
pub struct DatasetPage {
    /// One entry for each download button. A path can repeat.
    pub files: Vec<ListedFile>,
    /// The text of the terms of use.
    pub terms: String,
}

/// One downloadable file on a [`DatasetPage`].
#[derive(Debug)]
pub struct ListedFile {
    /// The path below `/ksj/`. It identifies the file, because the displayed name can be wrong.
    pub path: String,
    pub bytes: Option<u64>,
    pub year: Option<u16>,
    pub is_in_tokyo_datum: bool,
    /// False if the download button is commented out.
    pub is_offered: bool,
    /// The terms of the page that lists the file.
    terms: Arc<str>,
}

/// Identifies the data in a file. Only one of the files with equal keys is downloaded.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileKey {
    year: u16,
    is_in_tokyo_datum: bool,
    /// [`Region::Unknown`] for a nationwide file.
    region: Region,
    /// The value of [`FileNameInfo::parts`], which distinguishes several files of one region.
    parts: String,
}

/// A row of the script in which some pages list their files.
#[derive(Deserialize)]
struct ScriptRow {
    #[serde(rename = "dl")]
    link: String,
    year: String,
    #[serde(rename = "filecapacity")]
    size: String,
}

/// Returns the policy for requests to `ksj_url`.
pub(crate) fn get_request_policy() -> RequestPolicy<'static> {
    RequestPolicy {
        captcha_marker: Some("アクセスの増加を検知しました"),
        ..RequestPolicy::default()
    }
}

/// Returns the probe for the link to `dataset` in the list of all datasets.
pub(crate) fn plan_probe(recipe: &Recipe, dataset: &str) -> Probe {
    let request = Request::new(recipe, URL_SETTING, INDEX_PATH, "page.html");
    probes::expect_text("国土数値情報", request, format!("KsjTmplt-{dataset}"))
}

fn parse_selector(selector: &str) -> Result<Selector> {
    Selector::parse(selector).map_err(|error| anyhow!("{error}"))
}

fn get_normalized_text(element: ElementRef<'_>) -> String {
    element.text().flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

impl DatasetPage {
    /// Parses a page. Fails if it has no download button or no terms of use.
    pub fn parse(html: &str) -> Result<Self> {
        Self::parse_with_files(html, Vec::new())
    }

    /// Like [`Self::parse`], with `files` that the page's scripts list.
    fn parse_with_files(html: &str, mut files: Vec<ListedFile>) -> Result<Self> {
        let document = text_table::parse_html_document(html)?;
        let cell_selector = parse_selector("td")?;
        // A button calls `DownLd('5.98MB', 'name', 'link')`.
        let call_pattern =
            Regex::new(r"DownLd\w*\(\s*'(?<size>[^']*)'\s*,\s*'[^']*'\s*,\s*'(?<link>[^']*)'")?;

        for node in document.tree.nodes() {
            let onclick = node.value().as_element().and_then(|element| element.attr("onclick"));
            let comment = node.value().as_comment().map(|comment| &**comment);
            for groups in call_pattern.captures_iter(onclick.or(comment).unwrap_or_default()) {
                let row = node
                    .ancestors()
                    .filter_map(ElementRef::wrap)
                    .find(|element| element.value().name() == "tr");
                let cells: Vec<_> = row
                    .iter()
                    .flat_map(|row| row.select(&cell_selector))
                    .map(get_normalized_text)
                    .collect();
                files.push(ListedFile {
                    path: resolve_link(&groups["link"])?,
                    bytes: parse_size(&groups["size"]),
                    year: cells.iter().find_map(|cell| parse_year(cell)),
                    is_in_tokyo_datum: cells.iter().any(|cell| cell == "日本測地系"),
                    is_offered: onclick.is_some(),
                    terms: Arc::default(),
                });
            }
        }
        ensure!(
            files.iter().any(|file| file.is_offered),
            "the page offers no download in a known format"
        );
        let heading = document
            .select(&parse_selector("th, td")?)
            .find(|&heading| get_normalized_text(heading).ends_with(TERMS_HEADING));
        let terms = heading.and_then(|heading| heading.next_siblings().find_map(ElementRef::wrap));
        let terms = terms
            .map(get_normalized_text)
            .with_context(|| format!("the page has no row {TERMS_HEADING}"))?;
        let shared_terms = Arc::<str>::from(&*terms);
        for file in &mut files {
            file.terms = Arc::clone(&shared_terms);
        }
        Ok(Self { files, terms })
    }

    /// Fetches and merges the current pages of `dataset`. A new edition can appear under a new URL while
    /// the old page remains, so this always starts from the list of all datasets.
    pub fn fetch_current(client: &Client<'_>, recipe: &Recipe, dataset: &str) -> Result<Self> {
        let fetch_text = |path: &str| {
            let entry = client.get_entry(&Request::new(recipe, URL_SETTING, path, "page.html"))?;
            anyhow::Ok((text_table::read_text(&entry)?, entry))
        };
        let (listing, entry) = fetch_text(INDEX_PATH)?;
        let page_pattern =
            Regex::new(&format!(r"KsjTmplt-{}(-\d{{4}}|-v[\d_]+)?\.html", regex::escape(dataset)))?;
        let links = text_table::parse_html_document(&listing)
            .map_err(|error| entry.error(error))?
            .select(&parse_selector("a[href]")?)
            .filter_map(|link| Some(page_pattern.find(link.attr("href")?)?.as_str().to_owned()))
            .collect::<BTreeSet<_>>();
        ensure!(
            !links.is_empty(),
            entry.error(format!("the page has no link to the dataset {dataset}"))
        );
        let mut merged = Self::default();
        let script_pattern = Regex::new(r"tokei_data(?<year>[0-9]{4})\.js")?;
        for link in links {
            let (html, entry) = fetch_text(&format!("gml/datalist/{link}"))?;
            let mut files = Vec::new();
            let scripts: BTreeSet<_> =
                script_pattern.captures_iter(&html).map(|groups| groups.extract()).collect();
            for (name, [year]) in scripts {
                let request = Request::new(recipe, URL_SETTING, format!("js/{name}"), "page.html");
                let Some(script) = client.find_entry(&request)? else {
                    // A page can still name the script of a year that it no longer offers.
                    ensure!(
                        !has_year_option(&html, year)?,
                        entry.error(format!(
                            "the page offers {year}, but its list {name} is missing"
                        ))
                    );
                    continue;
                };
                let text = text_table::read_text(&script)?;
                files.extend(parse_script(&text).map_err(|error| script.error(error))?);
            }
            let page = Self::parse_with_files(&html, files).map_err(|error| entry.error(error))?;
            // The files of the newer page come first, so they win over duplicates.
            if page.find_newest_year() >= merged.find_newest_year() {
                merged.terms = page.terms;
                merged.files.splice(..0, page.files);
            } else {
                merged.files.extend(page.files);
            }
        }
        Ok(merged)
    }

    /// Returns the newest year of any offered file.
    pub fn find_newest_year(&self) -> Option<u16> {
        self.files.iter().filter(|file| file.is_offered).filter_map(|file| file.year).max()
    }

    /// Returns one download for each selected region and year. JGD is preferred to the Tokyo datum.
    pub fn select_downloads(
        &self,
        recipe: &Recipe,
        dataset: &DatasetLayout,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        let mut matched: Vec<_> = self
            .files
            .iter()
            .filter(|file| file.is_offered)
            .filter_map(|file| Some((FileNameInfo::parse(&dataset.names, file.name())?, file)))
            .collect();
        matched.sort_by_key(|(name_info, _)| name_info.pattern_index);
        let mut files = BTreeMap::new();
        let mut conflicting_names = BTreeMap::new();
        for (name_info, file) in matched {
            let region = name_info
                .mesh
                .map(Region::Mesh)
                .or(name_info.area.map(Region::Code))
                .unwrap_or(Region::Unknown);
            let year =
                file.year.with_context(|| format!("the page gives no year for {}", file.name()))?;
            let key = FileKey {
                year,
                is_in_tokyo_datum: file.is_in_tokyo_datum,
                region,
                parts: name_info.parts,
            };
            let first = files.entry(key).or_insert(file);
            if region == Region::Unknown && first.name() != file.name() {
                conflicting_names.insert(first.name(), file.name());
            }
        }
        // A nationwide file duplicates the regional files of its year.
        let regional_years: BTreeSet<_> =
            files.keys().filter(|key| key.region != Region::Unknown).map(|key| key.year).collect();
        files.retain(|key, _| key.region != Region::Unknown || !regional_years.contains(&key.year));
        let newest_year = files.keys().map(|key| key.year).max();
        ensure!(
            newest_year.is_some() && newest_year == self.find_newest_year(),
            "the newest files of {} are not named in a way that tochi knows",
            dataset.dataset
        );
        let jgd_years: BTreeSet<_> =
            files.keys().filter(|key| !key.is_in_tokyo_datum).map(|key| key.year).collect();
        let latest_years: BTreeMap<_, _> = files.keys().map(|key| (key.region, key.year)).collect();
        let required_files = list_required_files(recipe, &files);

        let mut selected = BTreeMap::<_, Vec<_>>::new();
        for (FileKey { year, is_in_tokyo_datum, region, parts }, file) in files {
            let (municipality, is_region_selected) = match region {
                Region::Code(code) => (Some(code), selection.has_area(code)),
                Region::Mesh(mesh) => (None, selection.has_mesh(mesh)),
                Region::Unknown => (None, true),
            };
            let is_year_selected = selection.has_year(year)
                && (selection.years.is_some()
                    || recipe.keeps_newest_only()
                    || Some(year) == newest_year);
            let has_jgd_version = is_in_tokyo_datum && jgd_years.contains(&year);
            if !is_region_selected || !is_year_selected || has_jgd_version {
                continue;
            }
            let latest_year = latest_years[&region];
            let is_current = year == latest_year || recipe.is_incremental_year(latest_year);
            let edition = Edition::from_year(year);
            let release_edition = recipe.get_release_edition(&edition);
            let spec = DownloadSpec {
                required_files: required_files.get(&(release_edition.clone(), region)).cloned(),
                edition,
                municipality,
                bytes: file.bytes,
                restriction: find_restricted_terms(
                    &file.terms,
                    file.year,
                    municipality.filter(|_| is_current),
                ),
                ..Request::new(recipe, URL_SETTING, &file.path, file.name()).into()
            };
            let specs = selected.entry((release_edition, region, parts)).or_default();
            if !recipe.is_incremental_year(year) {
                specs.clear();
            }
            specs.push(spec);
        }
        // A layer without editions would otherwise combine an older nationwide file with regional ones.
        if recipe.keeps_newest_only()
            && newest_year.is_some_and(|year| regional_years.contains(&year))
        {
            selected.retain(|(_, region, _), _| *region != Region::Unknown);
        }
        let specs: Vec<_> = selected.into_values().flatten().collect();
        if let Some((first, second)) =
            specs.iter().find_map(|spec| conflicting_names.get_key_value(&*spec.request.name))
        {
            bail!(
                "{first} and {second} both fit the recipe's names; tell them apart with a group `part`, or leave one out"
            );
        }
        Ok(specs)
    }
}

/// Returns, for each edition of the layer and each region, the IDs of the files that complete it,
/// regardless of the selected years.
fn list_required_files(
    recipe: &Recipe,
    offered: &BTreeMap<FileKey, &ListedFile>,
) -> BTreeMap<(Edition, Region), FileList> {
    let mut by_part = BTreeMap::<_, FileList>::new();
    for (FileKey { year, region, parts, .. }, file) in offered {
        let Some(series) = recipe.get_download_series(file.name(), *year) else { continue };
        let edition = recipe.get_release_edition(&Edition::from_year(*year));
        let files = by_part.entry((edition, *region, parts)).or_default();
        if !recipe.is_incremental_year(*year) {
            files.clear();
        }
        files.insert(series);
    }
    let mut by_region = BTreeMap::<_, FileList>::new();
    for ((edition, region, _), files) in by_part {
        by_region.entry((edition, region)).or_default().extend(files);
    }
    by_region
}

impl ListedFile {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Returns the path of `link` below `/ksj/`. Fails if it leads anywhere else.
fn resolve_link(link: &str) -> Result<String> {
    let base_url = Url::parse(PAGE_BASE_URL)?;
    let url = base_url.join(link.trim()).ok().filter(|url| url.origin() == base_url.origin());
    let path = url.as_ref().and_then(|url| url.path().strip_prefix("/ksj/"));
    Ok(path.with_context(|| format!("the page offers {link:?}, which is not on the site"))?.into())
}

/// Parses a year such as `2021年（令和3年）`.
fn parse_year(text: &str) -> Option<u16> {
    format!("{}年", text.split_once('年')?.0).parse::<Edition>().ok()?.year()
}

/// Returns whether the search form of the page `html` offers `year`.
fn has_year_option(html: &str, year: &str) -> Result<bool> {
    let selector = parse_selector(&format!("input[name=year][value^='{year}']"))?;
    Ok(text_table::parse_html_document(html)?.select(&selector).next().is_some())
}

/// Parses the files in a script that consists of one array.
fn parse_script(script: &str) -> Result<Vec<ListedFile>> {
    let array =
        script.find('[').zip(script.rfind(']')).and_then(|(first, last)| script.get(first..=last));
    let parse_row = |row: ScriptRow| {
        Ok(ListedFile {
            path: resolve_link(&row.link)?,
            bytes: parse_size(&row.size),
            year: parse_year(&row.year),
            is_in_tokyo_datum: false,
            is_offered: true,
            terms: Arc::default(),
        })
    };
    serde_json::from_str::<Vec<ScriptRow>>(array.context("the script has no list of files")?)?
        .into_iter()
        .map(parse_row)
        .collect()
}

/// Parses a size such as `5.98MB` into bytes.
fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit_index = ["KB", "MB", "GB"]
        .iter()
        .position(|known_unit| known_unit.eq_ignore_ascii_case(unit.trim()))?;
    let bytes_per_unit = 1024f64.powi(unit_index as i32 + 1);
    let amount: f64 = number.trim().replace(',', "").parse().ok()?;
    Some((amount * bytes_per_unit) as u64)
}
