//! File formats: conversion, tiling, input limits and platform variants.

pub mod convert;
mod coordinate_systems;
mod earlier_readers;
mod encodings;
mod geojson;
mod geopackage;
mod limits;
mod parquet;
mod platform_variants;
mod shapefile;
mod tables;
mod tiles;
