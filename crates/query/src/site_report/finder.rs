//! Builds the findings of each layer for one location.
//!
//! A layer can have several editions, each with one live [`Release`], and several kinds of features,
//! such as flood zones for different rainfall scenarios. A [`Finding`] is the result for one of them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use tochi_formats::Feature;
use tochi_geo::{Bounds, Municipality, Point, Shape};
use tochi_model::layer::{LayerMetadata, MatchMode, ReportSection};
use tochi_model::{Lang, ReleaseId};

use super::live_layers::{LiveLayers, ReportLayer};
use super::selector::Selector;
use super::types::{FeatureMatch, Finding, FindingStatus};
use crate::layers::reader::{DecodedFeature, PartitionRef, Release};
use crate::layers::{LayerSpec, SourceFile};
use crate::site;

/// Queries the live layers about one location.
pub(super) struct Finder<'a> {
    pub layers: &'a LiveLayers<'a>,
    pub point: Point,
    /// The footprint of the building. Without one, every mode tests only the point.
    pub footprint: Option<&'a Shape>,
    pub city: Option<Municipality>,
    /// The last search for nearby features, which the subsets of one layer share.
    pub last_search: RefCell<Option<RadiusSearch>>,
}

/// The points and lines of a release that are within a radius of the location.
pub(super) struct RadiusSearch {
    pub release_id: ReleaseId,
    pub kind: Option<String>,
    pub radius_m: f64,
    /// The features, the nearest first.
    pub neighbours: Vec<Neighbour>,
}

/// One result of a [`RadiusSearch`].
pub(super) struct Neighbour {
    pub distance_m: f64,
    pub partition_index: usize,
    pub decoded: Arc<DecodedFeature>,
}

/// A feature that applies to the location.
pub(super) struct Hit<'a> {
    pub partition_ref: PartitionRef<'a>,
    pub feature: Feature,
    /// The fraction of the footprint that the feature covers.
    pub share: Option<f64>,
    pub distance_m: Option<f64>,
    /// The features that `feature` combines, if the layer groups them.
    pub members: Vec<(PartitionRef<'a>, Feature)>,
}

impl Finder<'_> {
    /// Returns one finding for each subset or kind that the newest edition of `layer` has, or one if
    /// it has neither.
    pub(super) fn find_for_each_kind(&self, layer: &ReportLayer) -> Result<Vec<Finding>> {
        let all = Selector::new(layer);
        let Some(newest) = layer.editions.first() else {
            return Ok(vec![Finding::create_unloaded(layer.built_in, None)]);
        };
        let subsets = layer.placement().map_or_default(|placement| placement.subsets.as_slice());
        let kinds = &newest.manifest.spec.about.kinds;
        if !subsets.is_empty() {
            let selectors = subsets.iter().map(|subset| Selector { subset: Some(subset), ..all });
            selectors.map(|selector| self.find_in_newest_edition(selector)).collect()
        } else if kinds.is_empty() {
            Ok(vec![self.find_in_newest_edition(all)?])
        } else {
            let selectors = kinds.iter().map(|kind| Selector { kind: Some(kind), ..all });
            selectors.map(|selector| self.find_in_newest_edition(selector)).collect()
        }
    }

    /// Returns one finding for each edition of each layer of `section`, the oldest first.
    pub(super) fn find_for_each_edition(&self, section: ReportSection) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for layer in self.layers.list_section(section) {
            if layer.is_missing {
                findings.push(Finding::create_unloaded(layer.built_in, None));
            }
            for release in layer.editions.iter().rev() {
                findings.push(self.find_in_release(release, Selector::new(layer))?);
            }
        }
        Ok(findings)
    }

    /// Returns one finding for all kinds of the single layer of `section`.
    pub(super) fn find_for_all_kinds(&self, section: ReportSection) -> Result<Finding> {
        self.find_in_newest_edition(Selector::new(self.layers.get_single_layer(section)?))
    }

    /// Returns the footprint, if there is one and `mode` tests it.
    pub(super) fn get_footprint(&self, mode: MatchMode) -> Option<&Shape> {
        if mode == MatchMode::Point { None } else { self.footprint }
    }

    /// Returns the bounding box of the footprint or the point that `mode` tests.
    pub(super) fn get_window(&self, mode: MatchMode) -> Bounds {
        self.get_footprint(mode).map_or_else(|| Bounds::from_points([self.point]), Shape::bounds)
    }

    /// Returns the finding of the newest edition that is conclusive here, or else the newest edition's.
    /// A superseded edition can report features, but not `Outside`, since a zone may have been added.
    fn find_in_newest_edition(&self, selector: Selector<'_>) -> Result<Finding> {
        let mut newest_finding = None;
        let mut is_superseded = false;
        for release in &selector.layer.editions {
            let finding = self.find_in_release(release, selector)?;
            if finding.status == FindingStatus::Found
                || finding.status == FindingStatus::Outside && !is_superseded
            {
                return Ok(finding);
            }
            is_superseded = is_superseded
                || release.partitions().any(|partition| selector.includes_partition(partition));
            newest_finding.get_or_insert(finding);
        }
        Ok(newest_finding
            .unwrap_or_else(|| Finding::create_unloaded(selector.layer.built_in, None)))
    }

    fn find_in_release(&self, release: &Release, selector: Selector<'_>) -> Result<Finding> {
        let spec = &release.manifest.spec;
        let mode = selector.mode();
        let mut hits = match mode {
            MatchMode::Nearest => Vec::new(),
            _ => self.find_overlapping(release, selector)?,
        };
        if hits.is_empty() && matches!(mode, MatchMode::Nearest | MatchMode::Any) {
            hits = self.find_nearest(release, selector)?;
        }

        let mut sources = Vec::new();
        if hits.is_empty() {
            let (status, partitions) = self.explain_absence(release, selector)?;
            for &partition_ref in &partitions {
                sources.extend(self.layers.reader.list_source_files(partition_ref, None)?);
            }
            return Ok(self.create_finding(spec, selector, status, &partitions, sources));
        }
        let mut partitions = Vec::new();
        let mut features = Vec::new();
        for hit in hits {
            let mut files =
                self.layers.reader.list_source_files(hit.partition_ref, Some(&hit.feature))?;
            partitions.push(hit.partition_ref);
            for (partition_ref, member) in hit.members.iter().skip(1) {
                let mut member_files =
                    self.layers.reader.list_source_files(*partition_ref, Some(member))?;
                member_files.retain(|file| !files.contains(file));
                files.extend(member_files);
                partitions.push(*partition_ref);
            }
            let may_lack_nearer = match hit.distance_m {
                Some(distance_m) if selector.checks_radius() => {
                    self.has_gap_within(release, selector, distance_m)?
                }
                _ => false,
            };
            features.push(FeatureMatch {
                may_lack_nearer,
                payloads: files.iter().map(|file| file.payload.clone()).collect(),
                ..create_match(hit, &spec.about)
            });
            sources.extend(files);
        }
        Ok(Finding {
            features,
            ..self.create_finding(spec, selector, FindingStatus::Found, &partitions, sources)
        })
    }

    /// Creates a finding without features, which is based on `partitions` and their files `sources`.
    pub(super) fn create_finding(
        &self,
        spec: &LayerSpec,
        selector: Selector<'_>,
        status: FindingStatus,
        partitions: &[PartitionRef<'_>],
        mut sources: Vec<Arc<SourceFile>>,
    ) -> Finding {
        let metadata = &spec.about;
        let mut seen = BTreeSet::new();
        sources.retain(|file| seen.insert((file.payload.clone(), file.name.clone())));
        let edition = if spec.edition.is_dated() {
            Some(spec.edition.clone())
        } else {
            sources.iter().filter_map(|file| file.edition.clone()).max()
        };
        let partition_terms: BTreeSet<_> =
            partitions.iter().map(|partition_ref| &*partition_ref.partition().terms).collect();
        let terms = if partition_terms.is_empty() {
            metadata.licence.clone()
        } else {
            Vec::from_iter(partition_terms).join("; ")
        };
        let is_synthetic = self.layers.is_synthetic;
        let mut finding = Finding {
            layer: spec.layer.clone().into(),
            title: metadata.title.clone().into(),
            title_ja: metadata.title_ja.clone().into(),
            status,
            layer_status: status,
            edition,
            sources,
            credit: Some(if is_synthetic {
                site::SYNTHETIC_CREDIT.into()
            } else {
                metadata.credit.clone()
            }),
            terms: (!is_synthetic).then_some(terms),
            caveat: Some(metadata.caveat.clone()),
            caveat_ja: Some(metadata.caveat_in(Lang::Ja).into()),
            ..Finding::create_unloaded(selector.layer.built_in, None)
        };
        if let Some((kind, labels)) = selector.get_labels() {
            finding.set_kind(kind, labels);
        }
        finding
    }
}

/// Converts `hit` into a match that has no payloads yet.
fn create_match(hit: Hit<'_>, metadata: &LayerMetadata) -> FeatureMatch {
    FeatureMatch {
        // The share is rounded to three decimals, but never to zero.
        share: hit.share.map(|share| (share.min(1.0) * 1000.0).round().max(1.0) / 1000.0),
        distance_m: hit.distance_m.map(f64::round),
        members: hit.members.into_iter().map(|(_, member)| member).collect(),
        ..FeatureMatch::new(hit.feature, &metadata.legend)
    }
}
