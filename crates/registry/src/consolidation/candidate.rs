//! Serializes a consolidated building, and computes the digests by which its changes are detected.

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::precedence::is_primary_source;
use tochi_model::{CitationRef, RecordVersionId, Role};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::attributes::AddressContext;
use super::timeline::Timeline;
use crate::enrichment::venues::to_venue;
use crate::matching::Cluster;
use crate::observations::history::{History, Period};

/// The multiplier of the polynomial hash of the cited years: a prime above any year. Digests are stored,
/// so it must not change.
const YEAR_HASH_MULTIPLIER: u64 = 4099;

/// A consolidated building that has no building number yet.
pub struct BuildingCandidate {
    /// The mesh that contains the centroid of the building's footprint.
    pub mesh: MeshCode,
    /// The record that the building's ID follows.
    pub(crate) identity_record: RecordVersionId,
    /// The records that describe this building.
    pub(crate) members: VersionIds,
    /// The records that only overlap this building, and whose keys resolve to it.
    pub(crate) related: VersionIds,
    /// Whether every record of the building has been withdrawn, as after a demolition.
    pub(crate) is_gone: bool,
    pub(crate) body_json: String,
    pub(crate) citations_json: String,
    pub(crate) digest: i64,
    pub(crate) venues_json: String,
    /// 0 if there are no venues.
    pub(crate) venues_digest: i64,
}

/// The version IDs of some records.
pub(crate) struct VersionIds {
    /// The first version of each record.
    pub first: Vec<RecordVersionId>,
    /// Every version of each record.
    pub all: Vec<RecordVersionId>,
}

impl BuildingCandidate {
    /// Builds the candidate of `cluster`, whose outlines are indexes into `records`. `attached` are the
    /// points and register rows that describe the building.
    pub(super) fn new<'a>(
        cluster: &Cluster,
        records: &'a [History],
        attached: &[&'a Period],
        venues: &[&Period],
        address_context: AddressContext<'a>,
    ) -> Result<Self> {
        let Timeline { building, periods } =
            Timeline::build(cluster, records, attached, address_context)?;
        let collect_version_ids = |has_role| {
            let histories = || cluster.filter_outlines(has_role).map(|outline| &records[outline]);
            VersionIds {
                first: histories().map(History::first_version_id).collect(),
                all: histories().flat_map(History::version_ids).collect(),
            }
        };
        // The ID follows a member from the primary footprint source, even a withdrawn one. Otherwise
        // another source's outline that outlasts a demolished building would pass the ID to the next
        // building on the lot.
        let identity_outline = cluster
            .filter_outlines(Role::is_member)
            .find(|&outline| is_primary_source(records[outline].latest().rank.source))
            .unwrap_or(cluster.anchor);
        let body_json = serde_json::to_string(&building)?;
        let citations: Vec<_> = periods.iter().map(|period| period.citation_ref()).collect();

        let mut venue_list: Vec<_> = venues.iter().copied().filter_map(to_venue).collect();
        let venues_json = serde_json::to_string(&venue_list)?;
        let venues_digest = if venue_list.is_empty() {
            0
        } else {
            // A new retrieval of an unchanged venue must not change the digest.
            for venue in &mut venue_list {
                venue.cited = CitationRef::default();
            }
            compute_digest(&serde_json::to_string(&venue_list)?, venues)
        };
        Ok(Self {
            mesh: records[cluster.anchor].latest().location.centroid_mesh,
            identity_record: records[identity_outline].first_version_id(),
            members: collect_version_ids(Role::is_member),
            related: collect_version_ids(|role| role == Role::Related),
            is_gone: building.gone.is_some(),
            digest: compute_digest(&body_json, &periods),
            body_json,
            citations_json: serde_json::to_string(&citations)?,
            venues_json,
            venues_digest,
        })
    }
}

/// Hashes `content` and the years of the `cited` editions. If full dates were hashed, each daily extract
/// of OpenStreetMap would change every digest, and every building would be published again.
fn compute_digest(content: &str, cited: &[&Period]) -> i64 {
    let seed = cited.iter().fold(0u64, |seed, period| {
        let year = period.rank.edition.year().unwrap_or(0);
        seed.wrapping_mul(YEAR_HASH_MULTIPLIER).wrapping_add(year.into())
    });
    xxh3_64_with_seed(content.as_bytes(), seed).cast_signed()
}
