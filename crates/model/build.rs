//! Embeds every file in `recipes/`, so that a new built-in layer needs no change to the code.

use std::path::Path;
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=recipes");
    let directory = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("recipes");
    let mut paths =
        fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    let includes: Vec<_> = paths
        .iter()
        .map(|path| format!("include_str!({:?})", path.display().to_string()))
        .collect();
    fs::write(
        Path::new(&env::var("OUT_DIR")?).join("recipes.rs"),
        format!("&[{}]", includes.join(", ")),
    )?;
    Ok(())
}
