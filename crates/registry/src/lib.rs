//! Turns source records into published buildings. This crate does not download or parse files.
//!
//! The modules follow the data, and each imports only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`db`] | Holds all SQL, with one file for each group of tables |
//! | [`observations`] | Stores what sources say, and derives the history of each record |
//! | [`matching`] | Groups the outlines that describe one building |
//! | [`scheduling`] | Finds the meshes that a change affects, and partitions them into tasks |
//! | [`enrichment`] | Finds addresses, venues, register rows and photos for buildings |
//! | [`consolidation`] | Computes the buildings of a mesh, and chooses their values |
//! | [`identity`] | Assigns building numbers, and records the versions that changed |
//! | [`publication`] | Writes pages, the change feed and the search indexes |
//! | [`audit`] | Checks pages against the observations that they cite |
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | record, fact | One object of a source, such as a building or a shop, and one of its field values |
//! | edition | The date that a source file describes |
//! | run, unit | One ingest, and one of its inputs, which is admitted or rejected as a whole |
//! | reading | The stored result of parsing a source file (a payload) with one parser version |
//! | retrieval | One download or import of a file. It links a unit to a reading |
//! | observation | The occurrence of one version of a record in one retrieval |
//! | register | A source that lists buildings by name and address, without coordinates |
//! | mesh | A JIS X 0410 grid square of about 1 km. A second-order mesh has 10 by 10 of them |
//! | small area | A census area (小地域), whose boundary gives a building its municipality and town |
//! | outline | The polygon that one record gives for a building |
//! | member, anchor | A record that describes a building, and the member whose outline is its footprint |
//! | claim | A building's value for one field, with the record that it comes from |
//! | page | One published, immutable version of a building's document |

pub mod audit;
pub mod consolidation;
pub mod db;
pub mod enrichment;
pub mod identity;
pub mod matching;
pub mod observations;
pub mod publication;
pub mod scheduling;
