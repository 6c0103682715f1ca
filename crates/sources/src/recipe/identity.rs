//! Computes a recipe's identity: a hash of its keys and values that ignores comments, whitespace,
//! quoting and the order of keys.
//!
//! Format version 1 hashed the text instead. Its hashes are still in stored jobs and layer data, so
//! they remain valid in two ways: a built-in recipe keeps its version 1 hash for as long as its
//! values are unchanged, and any recipe also matches the hash of its own text.

use tochi_model::sha256;
use toml::{Table, Value};

use super::Recipe;

/// The hash of each built-in recipe's canonical form, with the hash that format version 1 stored
/// for it. When the values of a recipe change, delete its row and see [`SUPERSEDED_HASHES`]. A new
/// recipe needs no row.
const VERSION_1_HASHES: &[(&str, &str)] = &[
    // landuse-1km
    (
        "4772c13e0e896cf51399c1287a34dd5f4fbf0d3066a4341c868627c5b15317b6",
        "7cf83b305d5fbf9ed936c12e053b73258b5562867a6901c70d57d7879531b1e0",
    ),
    // boundaries
    (
        "b7ddd48c608a0ea97e76065fff7f130ed9b3d403a88ebbb6f172ebb67fa2b512",
        "0a2379ed29f168cacbe861fdc3caae102c69f0c269585ef2c5e1824a40967c4b",
    ),
    // transactions
    (
        "4ad8db655fb7e5ec53d1f976c1cd6ffe1999b0621faf4f40cb0177a07e228684",
        "4c23d14c71350dd8589f84af1c489b56a53297dc4ed4afa7f07ad68bc0142779",
    ),
    // inland-flood
    (
        "5145173cb43c39431ea30384a085c08397704c4180d6d48bc1770d7c7ed17a18",
        "ffc7329799befba2294c88dcf1f023d7af8bdc1f82dbcf8458be01a985052214",
    ),
    // tsunami
    (
        "9e62eaffe9be571656ec373a5905cca5c503a1cb4f861b5930b43019cf293256",
        "c2a7f12cdb5fe597ac78425e2632b01a3566e3dede29d4c1f65411449d5f24f4",
    ),
    // landslide
    (
        "47f8b06f797750b3aa1ae8140bf5869061aeecd7b4b48976ff6fdf0a01bb8d12",
        "1f16a6c6802919a42573a0b0e9bdadfee1c632cd96778066a83ab59ba3b6e421",
    ),
    // liquefaction
    (
        "df0bc8c541aa3d7ed112e0685ea7a9283ec406b3266e0a990c3fb56612bc95df",
        "41840088e4f9120edc9f517ff533f936033a6cd9ded5968578c7ef621d5bb657",
    ),
    // population
    (
        "02ceb0bcb4d3b8567990ec342d32ada0d591645eb93d0c593a19054abde0d876",
        "d5babf787ef8739dcff2e0313677354c5ff08ebcc4d24ef98e25fc8d05cf6f84",
    ),
    // cadastre
    (
        "2e6e09ebb2b0e2fb27b28d8bfb765fad925e4e3a6dc96af1cd3460934aea9182",
        "5038f60338f8ec0c5a6a6904efe31a482d929a1d4be97abfe7fcd2a5ebe6167d",
    ),
];

/// The hashes of earlier versions of built-in recipes, by layer. The current version runs their queued
/// jobs and accepts their partitions. Unless the layer is merged, and so is rebuilt from its files, that
/// version must read every file that they admitted into the same features. Delete a row when it no
/// longer does: the layer then needs all of its files again.
const SUPERSEDED_HASHES: &[(&str, &str)] = &[
    ("landuse", "0f64deef938460e9acffd166f1991f7917776bc0393be6faeb27ace2a14424dc"),
    ("land-price", "f4b5bbf7e7322831d12f23546d0b1a6bc1683c11f189ffbd0166333fa6776baa"),
    ("borings", "7b98bc30b3ff1fd71de43a896167f8a368afd0cc4f7a2485224e9a06092aa9ff"),
    ("flood", "6c6c837290f690887bc995089f3d40467cafd43e46beca5f795cbccf90e74310"),
    ("storm-surge", "55dbbbbcbd8aff31af0ed2fb0f0cc3f04e9415b0df01fbf6a04a52a8c7cd753b"),
    ("zoning", "d8f3cf418c1d28f2d47bc02138ca90756ebadcf074de957d11bd59e4c96f0d1e"),
];

impl Recipe {
    /// Returns the hash by which jobs and partitions refer to this version of the recipe.
    ///
    /// Compare a stored hash with [`RecipeCatalog::is_hash_of`](super::RecipeCatalog::is_hash_of).
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| compute_hash(&self.text))
    }

    /// Returns whether `text` differs from this recipe at most in comments and layout.
    pub fn is_equivalent_to(&self, text: &str) -> bool {
        self.text == text || self.hash() == compute_hash(text)
    }

    /// Returns whether two recipe texts differ at most in comments and layout.
    pub fn are_texts_equivalent(first: &str, second: &str) -> bool {
        first == second || compute_hash(first) == compute_hash(second)
    }

    /// Returns whether `hash` is this recipe's identity, the version 1 hash of its text, or the
    /// hash of a version that it supersedes.
    pub(super) fn has_hash(&self, hash: &str) -> bool {
        self.hash() == hash
            || SUPERSEDED_HASHES.contains(&(self.name.as_str(), hash))
            || self.text_hash.get_or_init(|| sha256(&self.text)) == hash
    }
}

/// Returns the identity of the recipe `text`. Invalid TOML is equivalent only to itself.
fn compute_hash(text: &str) -> String {
    let Ok(table) = text.parse::<Table>() else { return sha256(text) };
    let hash = sha256(format_canonical(&Value::Table(table)));
    match VERSION_1_HASHES.iter().find(|(canonical_hash, _)| *canonical_hash == hash) {
        Some((_, version_1_hash)) => (*version_1_hash).to_owned(),
        None => hash,
    }
}

/// Encodes `value` unambiguously, with sorted keys. Stored hashes depend on this encoding.
fn format_canonical(value: &Value) -> String {
    let format_string = |text: &str| format!("s{}:{text}", text.len());
    match value {
        Value::String(text) => format_string(text),
        Value::Integer(number) => format!("i{number};"),
        Value::Float(number) => format!("f{:x};", number.to_bits()),
        Value::Boolean(flag) => format!("b{flag};"),
        Value::Datetime(datetime) => format!("d{datetime};"),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(format_canonical).collect::<String>())
        }
        Value::Table(table) => {
            let mut entries: Vec<_> = table.iter().collect();
            entries.sort_unstable_by_key(|&(key, _)| key);
            let parts = entries
                .into_iter()
                .flat_map(|(key, item)| [format_string(key), format_canonical(item)]);
            format!("{{{}}}", parts.collect::<String>())
        }
    }
}

#[cfg(test)]
mod tests {
    use tochi_model::layer::BUILT_IN_LAYERS;

    use super::*;

    #[test]
    fn comments_quoting_and_key_order_do_not_change_the_hash() {
        let hash = compute_hash("a = 'x'\nb = { c = [1, 2.5], d = true }");
        assert_eq!(compute_hash("# Comment\na=\"x\"\n\n[b]\nd = true\nc = [ 1, 2.50, ]"), hash);
    }

    #[test]
    fn values_and_their_order_in_an_array_change_the_hash() {
        let hash = compute_hash("a = ['x', 'y']");
        for text in ["a = ['y', 'x']", "a = ['xy']", "b = ['x', 'y']"] {
            assert_ne!(compute_hash(text), hash, "{text}");
        }
    }

    #[test]
    fn each_version_1_hash_belongs_to_a_built_in_recipe() {
        let hashes: Vec<_> =
            BUILT_IN_LAYERS.iter().map(|layer| compute_hash(layer.recipe_text)).collect();
        for (_, expected) in VERSION_1_HASHES {
            assert!(
                hashes.iter().any(|hash| hash == expected),
                "no recipe has the hash {expected}"
            );
        }
    }
}
