//! The three object stores that belong to a database.

/// Which objects a store holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoreKind {
    /// The source files, as they were downloaded or given.
    Payloads,
    /// The photos of buildings.
    Photos,
    /// The partitions and tile archives of layers.
    Layers,
}

impl StoreKind {
    pub const ALL: &[Self] = &[Self::Payloads, Self::Photos, Self::Layers];
    /// The stores that the web server reads.
    pub const PUBLISHED: &[Self] = &[Self::Photos, Self::Layers];

    /// Returns the name of the store's setting, and of its default subdirectory.
    pub fn name(self) -> &'static str {
        match self {
            Self::Payloads => "payloads",
            Self::Photos => "photos",
            Self::Layers => "layers",
        }
    }

    /// Returns the name of the environment variable that sets the store's URL.
    pub fn environment_variable(self) -> String {
        format!("TOCHI_{}", self.name().to_uppercase())
    }
}
