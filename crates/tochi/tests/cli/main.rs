//! End-to-end tests that run the `tochi` binary, and check its output with third-party readers.
#![cfg(test)]

mod formats;
mod layers;
mod operations;
mod production;
mod query;
mod real_data;
mod registry;
mod safety;
mod sources;
mod support;
