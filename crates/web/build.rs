//! Embeds the MapLibre version that `package.json` pins, so that the map works offline. If npm is
//! missing or cannot fetch it, pages load the same files from a CDN. In both cases the files must
//! match the hashes in `package.json`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sha2::{Digest, Sha384};

const MANIFESTS: [&str; 2] = ["package.json", "package-lock.json"];

fn main() -> Result<()> {
    for manifest in MANIFESTS {
        println!("cargo::rerun-if-changed={manifest}");
    }
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    let package: Value = serde_json::from_slice(&fs::read("package.json")?)?;
    let version = package["dependencies"]["maplibre-gl"]
        .as_str()
        .context("package.json does not pin maplibre-gl")?;
    let installed = install_maplibre(&output_directory).inspect_err(|cause| {
        println!("cargo::warning=the map will load MapLibre from a CDN, since {cause:#}");
    });

    let mut code = format!("const VERSION: &str = {version:?};\nconst FILES: &[File] = &[\n");
    for (name, integrity) in
        package["maplibreIntegrity"].as_object().context("package.json has no hashes")?
    {
        let mut bytes = "None".to_owned();
        if let Ok(directory) = &installed {
            let path = directory.join(name);
            let actual =
                format!("sha384-{}", BASE64_STANDARD.encode(Sha384::digest(fs::read(&path)?)));
            ensure!(
                *integrity == actual,
                "{name} of MapLibre {version} has the hash {actual}, not the one in package.json"
            );
            bytes = format!("Some(include_bytes!({:?}))", path.display().to_string());
        }
        writeln!(code, "File {{ name: {name:?}, integrity: {integrity}, bytes: {bytes} }},")?;
    }
    Ok(fs::write(output_directory.join("maplibre.rs"), code + "];")?)
}

/// Runs `npm ci` in `output_directory`, and returns the directory with MapLibre's files.
fn install_maplibre(output_directory: &Path) -> Result<PathBuf> {
    for manifest in MANIFESTS {
        fs::copy(manifest, output_directory.join(manifest))?;
    }
    let npm_output = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" })
        .args([
            "ci",
            "--omit=dev",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--prefer-offline",
            "--fetch-retries=0",
        ])
        .current_dir(output_directory)
        .output()
        .context("npm cannot be run")?;
    ensure!(
        npm_output.status.success(),
        "npm failed: {}",
        String::from_utf8_lossy(&npm_output.stderr).lines().next().unwrap_or_default()
    );
    Ok(output_directory.join("node_modules/maplibre-gl/dist"))
}
