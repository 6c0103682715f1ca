//! Runs the `tochi` binary in a temporary directory, and builds small inputs for it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tochi_geo::{MeshCode, Point};
use tochi_sample::citygml::{self, Building};
use tochi_sample::osm::{self, Way};
use tochi_sample::{Ring, pack};

use crate::support::engine::{self, TestDatabase};

/// A temporary working directory in which to run `tochi`. The data directory is `tochi-data`.
pub struct Sandbox {
    directory: tempfile::TempDir,
    /// The PostgreSQL database, or `None` on SQLite.
    pub database: Option<TestDatabase>,
    /// Environment variables that are set for every command.
    pub env_vars: Vec<(&'static str, String)>,
}

/// The exit code and the output of a finished command.
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Creates a sandbox on SQLite.
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap(), database: None, env_vars: Vec::new() }
    }

    /// Creates a sandbox with a new, migrated PostgreSQL database.
    pub fn on_postgres() -> Self {
        Self::with_database(TestDatabase::create(&engine::server_url())).migrate()
    }

    /// Creates a sandbox on `database`, without migrating it.
    pub fn with_database(database: TestDatabase) -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            database: Some(database),
            env_vars: Vec::new(),
        }
    }

    /// Runs `db bootstrap` and `db migrate`.
    pub fn migrate(self) -> Self {
        // Roles are shared by the whole server, so concurrent bootstraps would race to create them.
        static BOOTSTRAP_LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let guard = BOOTSTRAP_LOCK.lock();
        self.run_ok(&["db", "bootstrap"]);
        drop(guard);
        self.run_ok(&["db", "migrate"]);
        self
    }

    /// Creates an empty sandbox on the same database engine.
    pub fn create_sibling(&self) -> Self {
        if self.database.is_some() { Self::on_postgres() } else { Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn write_all(&self, files: impl IntoIterator<Item = pack::File>) {
        files.into_iter().for_each(|(name, bytes)| self.write(&name, bytes));
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// Builds a `tochi` command that inherits no `TOCHI_`, `AWS_` or `PG` variable.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tochi"));
        command.current_dir(self.directory.path()).args(args).stdin(Stdio::null());
        for (name, _) in std::env::vars().filter(|(name, _)| {
            ["TOCHI_", "AWS_", "PG"].iter().any(|prefix| name.starts_with(prefix))
                || name.to_uppercase().ends_with("_PROXY")
        }) {
            command.env_remove(name);
        }
        command.env("NO_PROXY", "127.0.0.1").env("TOCHI_BASEMAP", "off");
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        // Each command connects with the least privileged role that should suffice.
        let url = self.database.as_ref().map(|database| match args {
            ["db", "bootstrap", ..] => database.url.clone(),
            ["db", "migrate", ..] | ["db", "copy", "--from", ..] => {
                database.url_for_role("tochi_migrator")
            }
            ["serve" | "mcp", ..] => database.url_for_role("tochi_web"),
            _ => database.url_for_role("tochi_worker"),
        });
        command
            .env("TOCHI_DATABASE_URL", url.unwrap_or_default())
            .envs(self.env_vars.iter().cloned());
        command
    }

    /// Runs `tochi`, and asserts that it does not panic.
    pub fn run(&self, args: &[&str]) -> CommandOutput {
        let output = self.command(args).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        CommandOutput { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// Runs `tochi`, asserts exit code 0, and returns stdout.
    pub fn run_ok(&self, args: &[&str]) -> String {
        let CommandOutput { code, stdout, stderr } = self.run(args);
        assert_eq!(code, 0, "{args:?}: {stderr}");
        stdout
    }

    /// Runs `tochi` with `--json`, asserts exit code 0, and parses stdout.
    pub fn run_json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run_ok(&[args, &["--json"]].concat())).unwrap()
    }

    /// Asserts exit code 1, and that stderr contains each of `expected_texts`.
    pub fn assert_failure(&self, args: &[&str], expected_texts: &[&str]) {
        self.assert_exit_code(1, args, expected_texts);
    }

    /// Asserts exit code 3 (some units were held or failed), and that stderr contains each of
    /// `expected_texts`. Returns stdout.
    pub fn assert_partial_failure(&self, args: &[&str], expected_texts: &[&str]) -> String {
        self.assert_exit_code(3, args, expected_texts)
    }

    /// Asserts `expected_code`, and that stderr contains each of `expected_texts`. Returns stdout.
    pub fn assert_exit_code(
        &self,
        expected_code: i32,
        args: &[&str],
        expected_texts: &[&str],
    ) -> String {
        let CommandOutput { code, stdout, stderr } = self.run(args);
        assert!(
            code == expected_code && expected_texts.iter().all(|text| stderr.contains(text)),
            "{args:?} should exit with {expected_code} and print {expected_texts:?}, got {code}: {stderr}"
        );
        stdout
    }

    pub fn list_holds(&self) -> Vec<Value> {
        self.run_json(&["hold", "list"])["holds"].as_array().unwrap().clone()
    }

    /// Accepts and rechecks holds until none is left.
    pub fn accept_holds(&self) {
        while let [hold, ..] = &self.list_holds()[..] {
            self.run_ok(&[
                "hold",
                "accept",
                &hold["hold"].to_string(),
                "--by",
                "a test",
                "--why",
                "it is meant",
            ]);
            self.run(&["hold", "recheck"]);
        }
    }

    /// Accepts the terms of the registers that have no open licence.
    pub fn accept_terms(&self) {
        self.open_store()
            .db
            .write(|tx| {
                tochi_pipeline::admin::holds::accept_all_terms(tx, "a test", "it is synthetic")
            })
            .unwrap();
    }

    /// Ingests a dataset with no buildings, and accepts the resulting hold.
    pub fn ingest_empty_dataset(&self, year: u16) {
        self.assert_partial_failure(&["ingest", &self.write_dataset(year, &[])], &["no row"]);
        self.accept_holds();
    }

    /// Ingests `buildings` as one standalone CityGML file of `edition`, and returns the report.
    pub fn ingest_plateau(&self, edition: &str, buildings: &[Building]) -> Value {
        self.write("city.gml", citygml::build_document(buildings));
        self.run_json(&["ingest", "city.gml", "--edition", edition])
    }

    /// Writes a PLATEAU dataset of `year`, with a file for each of the four meshes around the origin
    /// of [`build_rectangle`], and returns its directory name.
    pub fn write_dataset(&self, year: u16, buildings: &[Building]) -> String {
        let name = format!("11999_town_{year}");
        let get_mesh = |ring: &Ring| {
            MeshCode::containing(Point::from_degrees(ring[0][0], ring[0][1]).unwrap())
        };
        for corner in [[-9.0, -9.0], [-9.0, 9.0], [9.0, -9.0], [9.0, 9.0]] {
            let mesh = get_mesh(&build_rectangle(corner[0], corner[1], 1.0, 1.0));
            let members = buildings.iter().filter(|building| get_mesh(&building.footprint) == mesh);
            self.write(
                &format!("{name}/udx/bldg/{mesh}_bldg_6697_op.gml"),
                citygml::build_document(members),
            );
        }
        name
    }

    pub fn ingest_dataset(&self, year: u16, buildings: &[Building]) -> Value {
        self.run_json(&["ingest", &self.write_dataset(year, buildings)])
    }

    /// Returns the feed entries after the cursor `after`.
    pub fn read_feed(&self, after: usize) -> Vec<Value> {
        let feed = self.run_json(&["changes", "--limit", "100000", "--after", &after.to_string()]);
        feed["changes"].as_array().unwrap().clone()
    }

    pub fn ingest_osm(&self, ways: &[Way]) -> Value {
        self.write("map.osm", osm::encode_xml(ways, "").unwrap());
        self.run_json(&["ingest", "map.osm"])
    }

    /// Returns the page of `reference`, which is an asset ID or a record key.
    pub fn show_building(&self, reference: &str) -> Value {
        self.run_json(&["show", reference])
    }

    pub fn get_asset_id(&self, reference: &str) -> String {
        self.show_building(reference)["id"].as_str().unwrap().to_owned()
    }

    pub fn export_features(&self, layer: &str) -> Vec<Value> {
        self.run_ok(&["export", layer, "-o", "-"])
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Returns the space-separated `fields` of each feature of `layer`, as sorted rows. The
    /// pseudo-field `m2` is the area of the feature.
    pub fn export_table(&self, layer: &str, fields: &str) -> Value {
        let get_value = |feature: &Value, field| {
            if field == "m2" {
                (geo::GeodesicArea::geodesic_area_signed(&parse_polygons(&feature["geometry"]))
                    .abs()
                    .round() as u64)
                    .into()
            } else {
                feature["properties"][field].clone()
            }
        };
        let mut rows: Vec<Value> = self
            .export_features(layer)
            .iter()
            .map(|feature| fields.split(' ').map(|field| get_value(feature, field)).collect())
            .collect();
        rows.sort_by_key(Value::to_string);
        rows.into()
    }

    /// Returns the feature count of `layer` and the sum of the integer `field`, ignoring nulls.
    pub fn count_and_sum_field(&self, layer: &str, field: &str) -> (usize, u64) {
        let features = self.export_features(layer);
        (
            features.len(),
            features.iter().filter_map(|feature| feature["properties"][field].as_u64()).sum(),
        )
    }

    /// Returns `[kind, edition, areas]` for each entry of `layer coverage`.
    pub fn get_coverage(&self, layer: &str) -> Value {
        let entries = self.run_json(&["layer", "coverage", layer])["coverage"].take();
        entries
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| Value::from(["kind", "edition", "areas"].map(|key| entry[key].clone())))
            .collect()
    }

    /// Returns the exported buildings, sorted by their first record.
    pub fn export_buildings(&self) -> Vec<Value> {
        let mut features = self.export_features("buildings");
        features.sort_by_cached_key(|feature| feature["properties"]["records"][0].to_string());
        features
    }

    /// Returns the exported buildings without their asset IDs, which depend on the ingest history.
    pub fn export_buildings_without_ids(&self) -> Vec<Value> {
        let mut features = self.export_buildings();
        for feature in &mut features {
            feature["properties"]["id"].take();
        }
        features
    }

    /// Returns the path and the content of every file in the data directory.
    pub fn read_stored_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let files = walkdir::WalkDir::new(self.path("tochi-data"))
            .sort_by_file_name()
            .into_iter()
            .map(Result::unwrap);
        files
            .filter(|file| file.file_type().is_file())
            .map(|file| (file.path().into(), std::fs::read(file.path()).unwrap()))
            .collect()
    }

    /// Starts `serve` or `demo` on a free port.
    pub fn start_server(&self, command: &str) -> Server {
        self.start_server_with_env(command, &[])
    }

    pub fn start_server_with_env(&self, command: &str, variables: &[(&str, &str)]) -> Server {
        let mut command = self.command(&[command, "--listen", "127.0.0.1:0", "--json", "--quiet"]);
        Server::start(command.envs(variables.iter().copied()))
    }
}

/// A running server process, which is killed on drop.
pub struct Server {
    pub child: Child,
    pub url: String,
}

pub type HttpResponse = ureq::http::Response<Vec<u8>>;

impl Server {
    /// Spawns `command`, whose first line of stdout must be a JSON object with the key `url`.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let url = serde_json::from_str::<Value>(&line).unwrap()["url"].take();
        Self { child, url: url.as_str().unwrap().trim_end_matches('/').to_owned() }
    }

    /// Sends a GET request without following redirects.
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> HttpResponse {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        let request = config.build().new_agent().get(format!("{}{path}", self.url));
        let response = headers
            .iter()
            .fold(request, |request, &(name, value)| request.header(name, value))
            .call();
        response.unwrap().map(|mut body| body.read_to_vec().unwrap())
    }

    pub fn get_text(&self, path: &str) -> String {
        let response = self.get(path, &[]);
        assert_eq!(response.status(), 200, "{path}");
        String::from_utf8(response.into_body()).unwrap()
    }

    pub fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_text(path)).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Builds a rectangle. `x` and `y` are metres east and north of 139.5°E 36°N, where four
/// third-order meshes meet.
pub fn build_rectangle(x: f64, y: f64, width: f64, depth: f64) -> Ring {
    let vertices = [[x, y], [x + width, y], [x + width, y + depth], [x, y + depth]];
    vertices.map(|[x, y]| [139.5 + x / 90_163.7, 36.0 + y / 110_959.0]).to_vec()
}

/// Builds a 10 m square building with the record key `plateau:11999-bldg-{number}`.
pub fn build_house(number: u32, x: f64, y: f64) -> Building {
    Building {
        id: format!("11999-bldg-{number}"),
        footprint: build_rectangle(x, y, 10.0, 10.0),
        ..Building::default()
    }
}

/// Builds an OSM way with `tags` followed by `building=yes`.
pub fn build_way(id: i64, outline: Ring, tags: &[(&'static str, &str)]) -> Way {
    let tags = tags.iter().map(|&(key, value)| (key, value.to_owned()));
    Way { id, outline, tags: tags.chain([("building", "yes".to_owned())]).collect() }
}

/// Builds the OSM XML of a shop node called `name`.
pub fn build_shop_node(id: i64, x: f64, y: f64, name: &str) -> String {
    let [lon, lat] = build_rectangle(x, y, 1.0, 1.0)[0];
    format!(
        r#"<node id="{id}" lat="{lat}" lon="{lon}"><tag k="shop" v="bakery"/><tag k="name" v="{name}"/></node>"#
    )
}

/// Resolves `path` under `../shared`, which has the real data files and the external checker.
pub fn get_shared_path(path: &str) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
        .display()
        .to_string()
}

/// Runs `program` in the sandbox, asserts success, and returns stdout.
pub fn run_tool(program: &str, args: &[&str], sandbox: &Sandbox) -> String {
    let output = Command::new(program).args(args).current_dir(sandbox.path("")).output();
    let output = output.unwrap_or_else(|error| panic!("{program}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{program} {args:?}: {stdout}{stderr}");
    stdout
}

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut decompressed = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut decompressed).unwrap();
    decompressed
}

/// Parses a GeoJSON `Polygon` or `MultiPolygon`.
pub fn parse_polygons(geometry: &Value) -> geo::MultiPolygon {
    let mut coordinates = geometry["coordinates"].clone();
    if geometry["type"] == "Polygon" {
        coordinates = vec![coordinates].into();
    }
    let polygons: Vec<Vec<Vec<[f64; 2]>>> = serde_json::from_value(coordinates).unwrap();
    let to_polygon = |rings: Vec<Vec<[f64; 2]>>| {
        geo::Polygon::new(
            rings[0].clone().into(),
            rings[1..].iter().cloned().map(Into::into).collect(),
        )
    };
    polygons.into_iter().map(to_polygon).collect()
}

/// Returns the signed geodesic area of `feature`, rounded to square metres, or 0 if negative.
pub fn compute_area_m2(feature: &Value) -> u64 {
    geo::GeodesicArea::geodesic_area_signed(&parse_polygons(&feature["geometry"])).round() as u64
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut compressed = Vec::new();
    std::io::copy(
        &mut flate2::read::GzEncoder::new(bytes.as_ref(), flate2::Compression::fast()),
        &mut compressed,
    )
    .unwrap();
    compressed
}

/// Returns whether each position of either GeoJSON geometry is within 10 cm of one of the other.
pub fn is_within_10_cm(first: &Value, second: &Value) -> bool {
    fn collect_positions(value: &Value) -> Vec<[f64; 2]> {
        match (value[0].as_f64(), value[1].as_f64()) {
            (Some(lon), Some(lat)) => vec![[lon, lat]],
            _ => value.as_array().unwrap().iter().flat_map(collect_positions).collect(),
        }
    }
    let [first, second] =
        [first, second].map(|geometry| collect_positions(&geometry["coordinates"]));
    let is_near = |positions: &[[f64; 2]], [lon, lat]: [f64; 2]| {
        positions.iter().any(|[x, y]| (x - lon).hypot(y - lat) * 111_000.0 < 0.1)
    };
    first.iter().all(|&position| is_near(&second, position))
        && second.iter().all(|&position| is_near(&first, position))
}
