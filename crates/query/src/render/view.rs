//! The presentation of a [`Page`], which is one published version of a building. It serializes to the
//! JSON of `tochi show` and of the API. The HTML and the Markdown are rendered from it, so all three
//! have the same content.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::vector::geojson::write_geometry;
use tochi_model::{
    AssetId, CitationRef, Claim, ClaimStatus, Confidence, Edition, Field, Instant, Inundation,
    LandslideZone, Lang, Method, Payload, Photo, PublishedUrl, Rainfall, Role, Source, Terms,
    Value, precedence,
};
use tochi_store::Tx;
use utoipa::ToSchema;

use crate::buildings::feed::{self, FeedEntry};
use crate::buildings::missing_sources::MissingSource;
use crate::buildings::pages::{Page, format_damaged_page_error};
use crate::geocode::Subject;
use crate::layers::reader::LayerReader;
use crate::site_report::{Reporter, SiteReport};

/// Separates the entries of a hazard in [`ValueView::text`].
pub(super) const ENTRY_SEPARATOR: &str = "; ";

/// The most entries of a hazard that the table of fields repeats from the site report.
const MAX_REPEATED_ENTRIES: usize = 3;

/// The most payloads of one record that the HTML and the Markdown list. A Shapefile has no more parts.
const MAX_LISTED_PAYLOADS: usize = 5;

/// A page, with the merges and splits of its building (the lineage) and its site report.
#[derive(Debug)]
pub struct DetailedPage {
    pub page: Page,
    pub lineage: Vec<FeedEntry>,
    pub site: Option<SiteReport>,
}

impl DetailedPage {
    /// Loads the details of `page`, which must have been filtered to one time. Layers have no history,
    /// so a page that was requested with `known_at` or `as_of` gets no site report.
    pub fn load(
        tx: &dyn Tx,
        layer_reader: &LayerReader,
        page: Page,
        known_at: Option<Instant>,
    ) -> Result<Self> {
        let lineage = feed::list_lineage(tx, page.id, known_at)?;
        let mut site = None;
        if known_at.or(page.as_of).is_none()
            && let Some(subject) = Subject::from_building(page.id, page.building.clone())
        {
            site = Some(Reporter::new(tx, layer_reader)?.build_report_with_page(
                tx,
                subject,
                Some(&page),
            )?);
        }
        Ok(Self { page, lineage, site })
    }
}

/// Everything that is known about one building, with the provenance of each value.
#[derive(Serialize, ToSchema)]
pub struct PageView<'a> {
    pub id: AssetId,
    pub recorded_at: Instant,
    pub as_of: Option<Instant>,
    pub synthetic: bool,
    /// Whether no source has the building any more.
    pub gone: bool,
    /// The first edition that lacked the building, if it is dated.
    pub gone_since: Option<&'a Edition>,
    pub fields: BTreeMap<Field, FieldView<'a>>,
    /// The records that describe this building.
    pub records: Vec<RecordView<'a>>,
    /// The records that overlap this building without matching it.
    pub related: Vec<RecordView<'a>>,
    /// The records of the areas that locate this building.
    pub areas: Vec<RecordView<'a>>,
    pub venues: Vec<VenueView<'a>>,
    pub photos: &'a [Photo],
    pub missing_sources: &'a [MissingSource],
    pub credits: Vec<&'static Terms>,
    /// The merges into this building, and the splits that it came from or gave rise to.
    pub lineage: &'a [FeedEntry],
    /// The current site report for the footprint. A past version has none.
    pub site: Option<&'a SiteReport>,
}

/// A tenant of the building.
#[derive(Serialize, ToSchema)]
pub struct VenueView<'a> {
    pub name: &'a str,
    pub name_en: Option<&'a str>,
    pub kind: &'a str,
    #[serde(flatten)]
    pub origin: Provenance<'a>,
}

/// The chosen value of a field, and the values of the other sources.
#[derive(Serialize, ToSchema)]
pub struct FieldView<'a> {
    #[serde(flatten)]
    pub chosen: ValueView<'a>,
    /// Values of lower precedence that differ by more than the field's tolerance.
    pub conflicts: Vec<ValueView<'a>>,
    pub agrees: Vec<ValueView<'a>>,
    /// Values that agree because one source copied the other, which confirms nothing.
    pub copies: Vec<ValueView<'a>>,
}

/// One source's value of a field.
#[derive(Serialize, ToSchema)]
pub struct ValueView<'a> {
    /// A number, a text or GeoJSON. For a hazard, a list of objects, the most severe first.
    pub value: serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'a str>,
    /// The value as text, with its unit.
    pub text: String,
    /// The Japanese text of a class or a hazard, if it differs from `text`.
    #[serde(skip)]
    text_ja: Option<Cow<'static, str>>,
    pub estimated: bool,
    pub method: Method,
    /// The fields from which the value was computed.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub inputs: &'static [Field],
    pub confidence: Confidence,
    /// The editions between which this was the value. Each is null if it is undated.
    pub since: Option<&'a Edition>,
    pub until: Option<&'a Edition>,
    #[serde(flatten)]
    pub origin: Provenance<'a>,
}

/// The record, the retrieval and the payload that a value came from.
#[derive(Serialize, Clone, Copy, ToSchema)]
#[schema(as = Origin)]
pub struct Provenance<'a> {
    pub source: Source,
    pub record: &'a str,
    pub version: i64,
    pub edition: Option<&'a Edition>,
    #[schema(value_type = String)]
    pub url: PublishedUrl<'a>,
    pub retrieved_at: Instant,
    /// The SHA-256 of the main payload.
    pub payload: &'a str,
}

/// A source record that contributes to the page.
#[derive(Serialize, ToSchema)]
pub struct RecordView<'a> {
    #[serde(flatten)]
    pub origin: Provenance<'a>,
    pub role: Role,
    pub score: Option<f64>,
    pub name: Option<&'a str>,
    pub surveyed: Option<u16>,
    pub copied: bool,
    pub payloads: &'a [Payload],
}

impl<'a> PageView<'a> {
    /// Presents `page` without a lineage or a site report. It must have been filtered to one time.
    pub fn new(page: &'a Page) -> Result<Self> {
        let all_records = build_record_views(page)?;
        let fields = build_field_views(page, &all_records)?;
        let venues = page.venues.iter().map(|venue| {
            Some(VenueView {
                name: &venue.name,
                name_en: venue.name_en.as_deref(),
                kind: &venue.kind,
                origin: Provenance::new(page, &venue.record, venue.cited)?,
            })
        });
        let venues: Vec<_> =
            venues.collect::<Option<_>>().with_context(|| format_damaged_page_error(page.id))?;

        let mut credited_sources = BTreeSet::new();
        if !page.synthetic {
            credited_sources.extend(all_records.iter().map(|record| record.origin.source));
            credited_sources.extend(venues.iter().map(|venue| venue.origin.source));
            if !page.photos.is_empty() {
                credited_sources.extend(Source::filter(Source::has_photos));
            }
        }
        // A building that is gone now still existed at any `as_of` for which it has a page.
        let last_span = if page.as_of.is_none() { page.building.gone.as_ref() } else { None };
        let (records, non_members): (Vec<_>, Vec<_>) =
            all_records.into_iter().partition(|record| record.role.is_member());
        let (related, areas) = non_members.into_iter().partition(|record| record.role.is_related());
        Ok(Self {
            id: page.id,
            recorded_at: page.recorded_at,
            as_of: page.as_of,
            synthetic: page.synthetic,
            gone: last_span.is_some(),
            gone_since: last_span
                .and_then(|span| span.until.as_ref())
                .filter(|until| until.is_dated()),
            fields,
            records,
            related,
            areas,
            venues,
            photos: &page.photos,
            missing_sources: &page.missing_sources,
            credits: credited_sources.into_iter().map(Source::terms).collect(),
            lineage: &[],
            site: None,
        })
    }

    /// Presents a page with its lineage and its site report.
    pub fn with_details(detailed: &'a DetailedPage) -> Result<Self> {
        Ok(Self {
            lineage: &detailed.lineage,
            site: detailed.site.as_ref(),
            ..Self::new(&detailed.page)?
        })
    }

    /// Returns the warnings that the user must see before the values.
    pub fn list_notices(&self, lang: Lang) -> Vec<String> {
        let gone = self.gone.then(|| format_gone_notice(self.gone_since, lang));
        let as_of = self.as_of.map(|as_of| {
            lang.pick(format!("These values are as of {as_of}."), format!("{as_of}時点の値です。"))
        });
        gone.into_iter()
            .chain(as_of)
            .chain(self.missing_sources.iter().map(|missing| missing.format_notice(lang)))
            .collect()
    }

    /// Returns whether the page was requested with `known_at` or `as_of`.
    pub fn is_past_version(&self) -> bool {
        self.site.is_none()
    }

    /// Returns the lines of `value` for the table of fields. If the site report lists them too, a long
    /// list is reduced to its most severe entry and a count.
    pub fn list_cell_lines(&self, value: &ValueView<'_>, lang: Lang) -> Vec<String> {
        match &value.list_lines(lang)[..] {
            [first, rest @ ..] if self.site.is_some() && rest.len() >= MAX_REPEATED_ENTRIES => {
                let count = rest.len();
                let note = lang.pick(
                    format!("{count} more under Hazards"),
                    format!("ほか{count}件は「災害リスク」に記載"),
                );
                vec![(*first).into(), note]
            }
            lines => lines.iter().map(|&line| line.into()).collect(),
        }
    }

    /// Returns the chosen value of `field` as text.
    pub fn get_text(&self, field: Field) -> Option<&str> {
        self.fields.get(&field).map(|field| field.chosen.text.as_str())
    }

    /// Returns the building's name, or a title with its ID if it has none.
    pub fn title(&self, lang: Lang) -> String {
        self.get_text(Field::Name)
            .map_or_else(|| format!("{} {}", lang.pick("Building", "建物"), self.id), Into::into)
    }

    /// Returns the members, the related records and the areas, in that order.
    pub fn all_records(&self) -> impl Iterator<Item = &RecordView<'a>> {
        self.records.iter().chain(&self.related).chain(&self.areas)
    }
}

/// Returns a view of each record of `page`, in the order that the claims' indexes refer to.
pub(crate) fn build_record_views(page: &Page) -> Result<Vec<RecordView<'_>>> {
    let views =
        page.building.records.iter().zip(&page.citation_refs).map(|(record, &citation_ref)| {
            Some(RecordView {
                origin: Provenance::new(page, &record.key, citation_ref)?,
                role: record.role,
                score: record.score,
                name: record.name.as_deref(),
                surveyed: record.surveyed,
                copied: record.copied,
                payloads: &page.citations.get(&citation_ref.retrieval_id)?.payloads,
            })
        });
    views.collect::<Option<_>>().with_context(|| format_damaged_page_error(page.id))
}

/// Groups the claims of `page` by field, and adds the centroid of the footprint.
fn build_field_views<'a>(
    page: &'a Page,
    records: &[RecordView<'a>],
) -> Result<BTreeMap<Field, FieldView<'a>>> {
    let mut fields = BTreeMap::<Field, FieldView<'a>>::new();
    for claim in &page.building.claims {
        let value = ValueView::new(page, claim, records)?;
        let Some(field) = fields.get_mut(&claim.field) else {
            // The first claim of each field is the chosen one.
            fields.insert(claim.field, value.into());
            continue;
        };
        if claim.status != ClaimStatus::Agrees {
            field.conflicts.push(value);
        } else if is_copy([field.chosen.origin, value.origin], records) {
            field.copies.push(value);
        } else {
            field.agrees.push(value);
        }
    }
    if let Some((shape, footprint)) = page.building.footprint().zip(fields.get(&Field::Footprint)) {
        let point = shape.centroid();
        let method = Method::FootprintCentroid;
        let centroid = ValueView {
            value: json!({ "type": "Point", "coordinates": [point.lon(), point.lat()] }),
            code: None,
            text: format!("{:.6}, {:.6}", point.lat(), point.lon()),
            text_ja: None,
            estimated: method.is_estimate(),
            method,
            inputs: method.input_fields(),
            ..footprint.chosen
        };
        fields.insert(Field::Centroid, centroid.into());
    }
    Ok(fields)
}

/// Returns whether one of two agreeing values is the primary source's, and the other was copied from it.
fn is_copy(pair: [Provenance<'_>; 2], records: &[RecordView<'_>]) -> bool {
    let is_in_pair =
        |record: &RecordView<'_>| pair.iter().any(|origin| origin.record == record.origin.record);
    pair.iter().any(|origin| precedence::is_primary_source(origin.source))
        && records.iter().any(|record| record.copied && is_in_pair(record))
}

/// Returns the warning that a building is gone, with the edition `since` if that is known.
pub(super) fn format_gone_notice(since: Option<&Edition>, lang: Lang) -> String {
    let [english, japanese] = match since.map(Edition::day) {
        Some(day) => [format!("the edition of {day}"), format!("{day}の版")],
        None => ["a later edition".into(), "後の版".into()],
    };
    lang.pick(
        format!(
            "Gone: no source has had this building since {english}. These are its last values."
        ),
        format!(
            "滅失：{japanese}以降、この建物はどの出典にもありません。最後の値を表示しています。"
        ),
    )
}

/// Returns the warning on a page that was requested with `known_at` or `as_of`.
pub fn get_past_version_notice(lang: Lang) -> &'static str {
    lang.pick("This is a past version.", "過去の版を表示しています。")
}

impl<'a> FieldView<'a> {
    /// Returns the values that were not chosen, each with a label for its status. Conflicts come first.
    pub fn list_unchosen_values(
        &self,
        lang: Lang,
    ) -> impl Iterator<Item = (&'static str, &ValueView<'a>)> {
        let lists = [
            (["conflicts", "不一致"], &self.conflicts),
            (["agrees", "一致"], &self.agrees),
            (["a copy", "転記"], &self.copies),
        ];
        lists.into_iter().flat_map(move |(labels, values)| {
            values.iter().map(move |value| (lang.select(labels), value))
        })
    }
}

impl<'a> From<ValueView<'a>> for FieldView<'a> {
    fn from(chosen: ValueView<'a>) -> Self {
        Self { chosen, conflicts: Vec::new(), agrees: Vec::new(), copies: Vec::new() }
    }
}

impl<'a> ValueView<'a> {
    pub(crate) fn new(
        page: &'a Page,
        claim: &'a Claim,
        records: &[RecordView<'a>],
    ) -> Result<Self> {
        let origin = records
            .get(claim.record_index)
            .with_context(|| format_damaged_page_error(page.id))?
            .origin;
        let span = page.building.get_claim_span(claim);
        let unit = claim.field.unit_suffix();
        let mut text_ja = None;
        let (value, text) = match &claim.value {
            Value::Integer(number) => (json!(number), format!("{number}{unit}")),
            Value::Float(number) => (json!(number), format!("{number}{unit}")),
            Value::Text(text) => (json!(text), text.clone()),
            Value::Point { .. } => anyhow::bail!(format_damaged_page_error(page.id)),
            Value::Shape(shape) => {
                let mut geometry = Vec::new();
                write_geometry(&WkbBuilder::encode_shape(shape), &mut geometry)?;
                (serde_json::from_slice(&geometry)?, format!("{:.1} m²", shape.area_m2()))
            }
            Value::Coded(coded) => {
                let name = coded.name.as_ref().unwrap_or(&coded.code);
                let class = claim.field.classes().iter().find(|class| class.name == name);
                text_ja = class.map(|class| class.japanese.into());
                let text =
                    class.map(|class| format!("{} ({})", class.japanese, name.replace('_', " ")));
                (json!(name), text.unwrap_or_else(|| name.clone()))
            }
            Value::Inundations { depths } => {
                let entries = depths.entries();
                let format = |lang| join_entries(entries.iter().map(|entry| entry.format(lang)));
                text_ja = Some(format(Lang::Ja).into());
                (entries.iter().map(serialize_inundation).collect(), format(Lang::En))
            }
            Value::LandslideZones { zones } => {
                let format = |lang| join_entries(zones.iter().map(|zone| zone.format(lang)));
                text_ja = Some(format(Lang::Ja).into());
                let to_json = |&LandslideZone { class, phenomenon }| json!({ "class": class, "phenomenon": phenomenon });
                (zones.iter().map(to_json).collect(), format(Lang::En))
            }
        };
        let Claim { method, confidence, .. } = *claim;
        Ok(Self {
            value,
            code: claim.value.code(),
            text,
            text_ja,
            estimated: method.is_estimate(),
            method,
            inputs: method.input_fields(),
            confidence,
            since: Some(&span.since).filter(|since| since.is_dated()),
            until: span.until.as_ref().filter(|until| until.is_dated()),
            origin,
        })
    }

    /// Returns the value as text in `lang`. For a class, Japanese has only the Japanese label.
    pub fn text_in(&self, lang: Lang) -> &str {
        match (lang, &self.text_ja) {
            (Lang::Ja, Some(text)) => text,
            _ => &self.text,
        }
    }

    /// Returns [`Self::text_in`], with one line for each entry of a hazard.
    pub fn list_lines(&self, lang: Lang) -> Vec<&str> {
        let text = self.text_in(lang);
        if self.value.is_array() { text.split(ENTRY_SEPARATOR).collect() } else { vec![text] }
    }

    /// Returns `since` and `until` as table cells.
    pub fn format_validity(&self, lang: Lang) -> [&'a str; 2] {
        [
            self.since.map_or(lang.pick("undated", "日付なし"), Edition::day),
            self.until.map_or("", Edition::day),
        ]
    }
}

fn join_entries(texts: impl Iterator<Item = String>) -> String {
    texts.collect::<Vec<_>>().join(ENTRY_SEPARATOR)
}

/// Returns the public JSON of `entry`, whose own serialization is the stored array.
fn serialize_inundation(entry: &Inundation) -> serde_json::Value {
    json!({
        "name": entry.name,
        "code": entry.code,
        "rainfall": entry.rainfall.map(Rainfall::name),
        "depth_min_m": entry.depth_min_m,
        "depth_max_m": entry.depth_max_m,
        "rank": entry.rank,
        "duration_h": entry.duration_h,
    })
}

impl<'a> Provenance<'a> {
    fn new(
        page: &'a Page,
        record: &'a str,
        CitationRef { retrieval_id, version }: CitationRef,
    ) -> Option<Self> {
        let citation = page.citations.get(&retrieval_id)?;
        Some(Self {
            source: Source::from_record_key(record)?,
            record,
            version,
            edition: citation.edition.is_dated().then_some(&citation.edition),
            url: citation.get_published_url(),
            retrieved_at: citation.retrieved_at,
            payload: &citation.payloads.first()?.sha256,
        })
    }

    /// Returns the source's title and the date of its edition, such as `PLATEAU 2020`.
    pub fn label(&self, lang: Lang) -> String {
        format!(
            "{} {}",
            self.source.terms().title,
            self.edition.map_or(lang.pick("(undated)", "(日付なし)"), Edition::day)
        )
    }
}

impl RecordView<'_> {
    /// Returns the payloads to list: all of them, or only the main one if there are many.
    pub fn list_shown_payloads(&self) -> &[Payload] {
        if self.payloads.len() > MAX_LISTED_PAYLOADS { &self.payloads[..1] } else { self.payloads }
    }

    /// Describes the payloads that [`Self::list_shown_payloads`] omits, such as code lists.
    pub fn describe_omitted_payloads(&self, lang: Lang) -> Option<String> {
        let count = self.payloads.len() - self.list_shown_payloads().len();
        (count > 0).then(|| {
            lang.pick(
                format!("{count} companion files, which the JSON lists"),
                format!("付属ファイル{count}件（一覧はJSON）"),
            )
        })
    }

    /// Describes why the record is on the page.
    pub fn describe_role(&self, lang: Lang) -> String {
        let score = self.score.map(|score| match (self.role.is_related(), lang) {
            (true, Lang::En) => format!(" ({:.0}% of the smaller outline)", score * 100.0),
            (true, Lang::Ja) => format!("（小さい方の外形の{:.0}%）", score * 100.0),
            (false, Lang::En) => format!(" (intersection over union {score:.2})"),
            (false, Lang::Ja) => format!("（IoU {score:.2}）"),
        });
        let copied = lang.pick(
            "; it was copied from PLATEAU, so its agreement confirms nothing",
            "。PLATEAUからの転記のため、一致しても裏付けにはなりません",
        );
        [
            self.role.description(lang),
            score.as_deref().unwrap_or_default(),
            if self.copied { copied } else { "" },
        ]
        .concat()
    }
}
