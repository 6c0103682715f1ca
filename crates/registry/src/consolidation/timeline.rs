//! Combines the past and current values of a [`Cluster`] of matched records into one [`Building`].

use std::cmp::Reverse;

use anyhow::Result;
use tochi_model::precedence::is_primary_source;
use tochi_model::{Building, ClaimStatus, Field, Role, SourceRecordRef, Span, Value};

use super::attributes::{AddressContext, Attributes};
use crate::matching::Cluster;
use crate::observations::history::{History, Period};

/// A building with all of its past values.
#[derive(Default)]
pub struct Timeline<'a> {
    pub building: Building,
    /// The period that each of the building's records cites.
    pub periods: Vec<&'a Period>,
}

/// One period of a record, with the record's role in the building.
#[derive(Clone, Copy)]
struct Contribution<'a> {
    period: &'a Period,
    role: Role,
    /// The [`Link::score`](crate::matching::Link::score) of the match.
    score: Option<f64>,
    is_key_reassigned: bool,
}

impl<'a> Timeline<'a> {
    /// Builds the timeline of `cluster`, whose outlines are indexes into `records`. `attached` are the
    /// point records and register rows that describe the building. They apply only in the spans in which
    /// the building has an outline.
    pub fn build(
        cluster: &Cluster,
        records: &'a [History],
        attached: &[&'a Period],
        address_context: AddressContext<'a>,
    ) -> Result<Self> {
        let contributions = cluster.all_links().flat_map(|link| {
            let history = &records[link.outline];
            history.periods().map(move |period| Contribution {
                period,
                role: link.role,
                score: link.score,
                is_key_reassigned: history.is_key_reassigned,
            })
        });
        let (mut members, mut related): (Vec<_>, Vec<_>) =
            contributions.partition(|contribution| contribution.role.is_member());
        // A period with an empty span was retracted by a correction. If all members were retracted, the
        // first is kept, so that the building still has an outline.
        let was_ever_true = |contribution: &Contribution<'_>| !contribution.period.span.is_empty();
        related.retain(was_ever_true);
        if members.iter().any(was_ever_true) {
            members.retain(was_ever_true);
        } else {
            members.truncate(1);
        }
        members.sort_by_key(|member| Reverse(is_primary_source(member.period.rank.source)));

        let mut timeline = Self::default();
        for &contribution in members.iter().chain(&related) {
            timeline.add_record(contribution, contribution.period.span.clone());
        }
        let outlines = members.iter().map(|member| member.period);
        let all_periods: Vec<_> = outlines.clone().chain(attached.iter().copied()).collect();
        let mut last_span = None;
        let spans = split_into_spans(&all_periods);
        let is_only_span = spans.len() == 1;
        for span in spans {
            let is_valid = |period: &&Period| period.span.contains(&span.since);
            let mut valid_periods: Vec<_> = outlines.clone().filter(is_valid).collect();
            if !valid_periods.is_empty() {
                valid_periods.extend(attached.iter().copied().filter(is_valid));
                let attributes = Attributes::compute(valid_periods, address_context)?;
                timeline.add_attributes(attributes, &span, is_only_span);
                last_span = Some(span);
            }
        }

        let Building { records, claims, gone } = &mut timeline.building;
        *gone = last_span.filter(|span| !span.is_open());
        claims.sort_by_key(|claim| (claim.field, claim.status != ClaimStatus::Chosen));
        // A claim stores its span only if that differs from the span of its record.
        for claim in claims {
            claim.span.take_if(|span| **span == records[claim.record_index].span);
        }
        Ok(timeline)
    }

    fn add_record(&mut self, contribution: Contribution<'a>, span: Span) {
        let Contribution { period, role, score, is_key_reassigned } = contribution;
        let record = &period.record;
        // A member's name is published as a claim, so only a related record stores its name here.
        let get_related_name = |field| {
            if role.is_related() { record.get_text(field).map(str::to_owned) } else { None }
        };
        let survey_year = record.get(Field::SurveyYear).and_then(Value::as_number);
        self.periods.push(period);
        self.building.records.push(SourceRecordRef {
            key: record.key.clone(),
            role,
            span,
            is_key_reassigned,
            copied: record.get(Field::PlateauRef).is_some(),
            score: score.map(|score| (score * 100.0).round() / 100.0),
            name: get_related_name(Field::Name),
            name_en: get_related_name(Field::NameEn),
            surveyed: survey_year.map(|year| year as u16),
        });
    }

    /// Adds the claims of `span`. An equal claim that ends where `span` starts is extended instead.
    fn add_attributes(&mut self, attributes: Attributes<'a>, span: &Span, is_only_span: bool) {
        let Attributes { periods, mut claims } = attributes;
        let record_indexes: Vec<_> =
            periods.into_iter().map(|period| self.find_or_add_record(period, span)).collect();
        let Building { records, claims: earlier_claims, .. } = &mut self.building;
        for claim in &mut claims {
            claim.record_index = record_indexes[claim.record_index];
            // Most buildings have one span, and then need no allocation for each claim.
            if !is_only_span || records[claim.record_index].span != *span {
                claim.span = Some(Box::new(span.clone()));
            }
        }
        if earlier_claims.is_empty() {
            *earlier_claims = claims;
            return;
        }
        claims.retain(|claim| !earlier_claims.iter_mut().any(|earlier| earlier.extend_with(claim)));
        earlier_claims.append(&mut claims);
    }

    /// Returns the index of the building's record for `period`. An area, a point or a register row is
    /// recorded only for the spans in which it applies, so its record is extended or added here.
    fn find_or_add_record(&mut self, period: &'a Period, span: &Span) -> usize {
        let mut known_records = self.periods.iter().zip(&mut self.building.records);
        let existing = known_records.position(|(&known, record)| {
            std::ptr::eq(known, period)
                && (!record.role.follows_building() || record.span.extend(span))
        });
        if let Some(index) = existing {
            return index;
        }
        let role = if period.rank.source.is_register() {
            Role::UniqueNameMatch
        } else if period.record.position().is_some() {
            Role::PointInFootprint
        } else {
            Role::LocatingArea
        };
        self.add_record(
            Contribution { period, role, score: None, is_key_reassigned: false },
            span.clone(),
        );
        self.periods.len() - 1
    }
}

/// Returns the consecutive spans in which none of `periods` starts or ends.
fn split_into_spans(periods: &[&Period]) -> Vec<Span> {
    if let [only] = periods {
        return vec![only.span.clone()];
    }
    Span::split_at_boundaries(periods.iter().map(|period| &period.span))
}
