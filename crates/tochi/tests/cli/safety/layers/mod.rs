//! Layers give no misleading answer about coverage, coordinate systems or zones.

mod coverage;
mod datums;
mod exports;
mod zones;
