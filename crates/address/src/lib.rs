//! Normalizes and parses Japanese names and addresses. This crate does no I/O.
//!
//! [`parse()`] resolves an address against the Address Base Registry (ABR), whose data a
//! [`Gazetteer`] supplies. [`AddressKey`] and [`build_name_key`] compare text without that data.
//!
//! An address consists of a prefecture, a municipality, a town, and then either a block and house number
//! (住居表示) or a lot number (地番). A town name has up to three parts: the oaza (大字, the main name), the
//! chome (丁目, a numbered subdivision) and the koaza (小字, a named subdivision).

pub mod abr_table;
mod cities;
mod normalize;
mod number_index;
mod numbers;
mod numerals;
mod parse;
mod postcode;
mod search_key;
mod towns;
mod trie;

pub use cities::{City, CityIndex};
pub use normalize::build_name_key;
pub use number_index::NumberIndex;
pub use numbers::{NumberKind, detect_number_kind};
pub use parse::{
    AddressMatch, Gazetteer, MatchLevel, ParseHints, ParsedAddress, parse, parse_with_hints,
};
pub use search_key::AddressKey;
pub use towns::{Town, TownIndex};
