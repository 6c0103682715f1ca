//! English and Japanese display text: how a value was obtained ([`Method`]), its [`Confidence`], how a
//! source record relates to a building ([`Role`]), and the classes of use and structure.
//!
//! In these texts, a small area is a census small area (小地域), and a point is the representative
//! point that the Address Base Registry gives a house number or a lot.

use crate::building::Role;
pub use crate::field::{Class, STRUCTURES, USES};
use crate::lang::Lang;
use crate::record::{Confidence, Method};

impl Method {
    /// Returns the phrase that tells the user how a value was obtained.
    pub fn description(self, lang: Lang) -> &'static str {
        lang.select(match self {
            Self::Stated => ["stated by the source", "出典の記載値"],
            Self::RoofEdge => ["the roof's edge, eaves included", "軒を含む屋根の外周"],
            Self::SolidBase => ["the base of the source's 3D model", "出典の3Dモデルの底面"],
            Self::FromParts => ["combined from the building's parts", "建物の各部分を合成"],
            Self::IdPrefix => ["the prefix of the source's ID", "出典のIDの先頭部分"],
            Self::MunicipalityCode => {
                ["the first two digits of the municipality's code", "市区町村コードの上2桁"]
            }
            Self::ContainingArea => {
                ["the small area that contains the centroid", "重心を含む小地域"]
            }
            Self::DefaultHeight => {
                ["the source's default where it measured nothing", "計測値がない場合の出典の一律値"]
            }
            Self::HeightFromFloors => {
                ["the source's estimate from the number of floors", "出典による階数からの推定"]
            }
            Self::NearestArea => [
                "the nearest small area, within 100 m of the centroid",
                "重心から100m以内で最も近い小地域",
            ],
            Self::FootprintTimesFloors => {
                ["footprint × floors above ground", "外形の面積 × 地上階数"]
            }
            Self::FootprintCentroid => ["the centre of the footprint", "外形の重心"],
            Self::AddressPoint => [
                "the one house number whose point lies in the footprint",
                "代表点が外形内にある唯一の住居番号",
            ],
            Self::NearbyPoint => [
                "the one house number whose point is nearest to this footprint, within 8 m",
                "代表点がこの外形に最も近い（8m以内）唯一の住居番号",
            ],
            Self::ReverseGeocoded => [
                "fallback evidence: a reverse geocoder's address for the centroid",
                "補助的な根拠：重心の逆ジオコーディング",
            ],
            Self::LotPoint => {
                ["the one lot whose point lies in the footprint", "代表点が外形内にある唯一の地番"]
            }
            Self::AreaNames => [
                "the names of the prefecture, municipality and machi-aza",
                "都道府県・市区町村・町字の名称",
            ],
        })
    }
}

impl Confidence {
    /// Returns the display label in `lang`.
    pub fn label(self, lang: Lang) -> &'static str {
        lang.select(match self {
            Self::High => ["high", "高"],
            Self::Medium => ["medium", "中"],
            Self::Low => ["low", "低"],
        })
    }
}

impl Role {
    /// Returns the phrase that tells the user how a source record relates to a building.
    pub fn description(self, lang: Lang) -> &'static str {
        lang.select(match self {
            Self::Anchor => ["gives the footprint", "外形の出典"],
            Self::SameKey => {
                ["the same building: it names this building's ID", "同一の建物：この建物のIDを参照"]
            }
            Self::SameName => [
                "the same building: the names are the same, and the outlines overlap",
                "同一の建物：名称が一致し、外形が重なる",
            ],
            Self::SameOutlineAfterOffset => [
                "the same building: the outlines match after a step of a few metres",
                "同一の建物：数mずらすと外形が一致",
            ],
            Self::NeighbourSurvey => [
                "the same building: a neighbouring municipality has surveyed it too",
                "同一の建物：隣接する自治体も調査",
            ],
            Self::ManualMatch => {
                ["the same building: a person has decided so", "同一の建物：人が判断"]
            }
            Self::SameOutline => {
                ["the same building: the outlines match", "同一の建物：外形が一致"]
            }
            // These two differ only in which building the record's key resolves to.
            Self::Related | Self::SecondaryRelated => [
                "related: it overlaps this building without matching it",
                "関連：この建物と重なるが一致しない",
            ],
            Self::FormerMember => [
                "the same building, until its source withdrew the record",
                "出典が取り下げるまでは同一の建物",
            ],
            Self::PointInFootprint => [
                "the same building: its point lies in the footprint, and no name says otherwise",
                "同一の建物：位置が外形内にあり、名称も矛盾しない",
            ],
            Self::UniqueNameMatch => [
                "the same building: no other in its town has that name",
                "同一の建物：同じ町に同名の建物がない",
            ],
            Self::LocatingArea => ["locates the building", "所在の根拠"],
        })
    }
}
