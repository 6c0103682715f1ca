//! A mock HTTP server on loopback that replaces every publisher, with fault injection.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;
use tochi_sample::citygml::{self, Building};
use tochi_sample::{abr, enrichers, estat, ksj, osm, pack};

use crate::support::handler::{Request, Response};
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

/// The URL path of the PLATEAU dataset that [`Mirror::put_dataset`] serves.
pub const DATASET: &str = "/11999_kaku-shi_city_2023_citygml_1_op.zip";

/// A failure to inject into one response.
#[derive(Clone)]
pub enum Fault {
    /// Responds with this status and this header line.
    Status(u16, &'static str),
    /// Responds with status 200 and this body.
    ReplaceBody(Vec<u8>),
    /// Closes the connection after half of the body.
    Truncate,
    /// Sends half of the body, then sleeps for a minute.
    Stall,
    /// Truncates the response, then replaces the file with these bytes.
    TruncateAndReplace(Vec<u8>),
    /// Ignores the `Range` header, and sends the whole file.
    IgnoreRange,
}

/// A request that the mirror received, with the status and the body size of its response.
#[derive(Clone, Debug)]
pub struct LoggedRequest {
    pub is_head: bool,
    pub target: String,
    pub body: String,
    pub headers: BTreeMap<String, String>,
    pub status: u16,
    pub bytes: usize,
    pub has_fault: bool,
    pub received_at: Instant,
}

type Handler = Arc<Mutex<dyn FnMut(&Request) -> Option<Response> + Send>>;

#[derive(Default)]
struct State {
    /// Maps a URL substring to its file. The longest matching substring wins.
    files: BTreeMap<String, Arc<ServedFile>>,
    faults: Vec<(String, Fault)>,
    handlers: Vec<(String, Handler)>,
    log: Vec<LoggedRequest>,
    /// The current 国土数値情報 page of each dataset.
    pages: BTreeMap<String, String>,
}

/// A handle to a running mock server.
#[derive(Clone)]
pub struct Mirror {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mirror {
    /// Starts a mirror with no files, and points each endpoint of `sandbox` at it.
    pub fn start_empty(sandbox: &Sandbox) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mirror = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let server = mirror.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let server = server.clone();
                std::thread::spawn(move || server.serve_connection(stream.unwrap()));
            }
        });
        mirror.configure(sandbox, "");
        mirror
    }

    /// Writes `tochi.toml` with the mirror's endpoints and `extra_settings`, in which `MIRROR` is
    /// replaced by the host and port.
    pub fn configure(&self, sandbox: &Sandbox, extra_settings: &str) {
        let endpoints = [
            "abr",
            "estat",
            "mesh_list",
            "plateau",
            "overpass",
            "osm_extracts",
            "wikidata",
            "commons",
            "edinet",
            "ksj",
            "ckan",
            "plateau_codelists",
            "reinfolib",
            "kunijiban",
            "shelters",
            "jshis",
        ];
        let lines = endpoints.map(|name| format!("{name}_url = '{}/{name}'\n", self.url)).concat();
        let extra_settings =
            extra_settings.replace("MIRROR", self.url.trim_start_matches("http://"));
        sandbox.write(
            "tochi-data/tochi.toml",
            format!("[publishers]\npatience_seconds = 2\nedinet_days = 1\n{lines}{extra_settings}"),
        );
    }

    /// Starts a mirror that serves 架空市, with 本町 at the origin of [`build_rectangle`] and 東町 3 km
    /// east of it.
    pub fn start_with_town(sandbox: &Sandbox) -> Self {
        let mirror = Self::start_empty(sandbox);
        let cities = "lg_code,pref,county,city,ward\n119997,埼玉県,,架空市,\n132063,東京都,,府中市,\n342084,広島県,,府中市,\n";
        let positions = "lg_code,rep_lon,rep_lat,rep_srid\n119997,139.5,36.0,EPSG:6668\n";
        let build_town = |id, name: &str| abr::Town {
            code: "11999".into(),
            city: ["", "架空市", ""].map(Into::into),
            id,
            parts: [name, "", ""].map(Into::into),
            ..abr::Town::default()
        };
        let towns = abr::build_tables(&[build_town(1, "本町"), build_town(2, "東町")]).remove(0).1;
        for (name, table) in [
            ("mt_city_all", cities.into()),
            ("mt_city_pos_all", positions.into()),
            ("mt_pref_pos_all", positions.replace("119997", "110001").into()),
            ("mt_town_city11999", towns),
        ] {
            mirror.put(name, pack::build_zip([(format!("{name}.csv"), table)]).unwrap());
        }
        let build_area = |code: &str, name: &str, x| estat::Area {
            code: code.into(),
            city: "架空市".into(),
            name: name.into(),
            boundary: build_rectangle(x, 100.0, 400.0, 400.0),
        };
        let areas =
            [build_area("119990010", "本町", 100.0), build_area("119990020", "東町", 3000.0)];
        mirror.put(
            "code=11999",
            pack::build_zip(estat::build_shapefile("r2ka11999", &areas).unwrap()).unwrap(),
        );
        mirror.put_dataset(
            0,
            &[build_house(1, 200.0, 200.0), build_house(2, 300.0, 200.0)],
            &[build_house(3, 3100.0, 200.0)],
        );
        let rows = ["54390400", "54390402"].map(|mesh| format!("11999,架空市,{mesh}\r\n")).concat();
        let header = "都道府県市区町村コード,市区町村名,基準メッシュ・コード\r\n";
        mirror.put("/mesh_list/", format!("{header}{rows}"));
        mirror.put("/overpass", build_overpass_response("2024-01-01", &["甲ビル", "乙ビル"]));
        mirror.put("/wikidata", enrichers::build_wikidata_response(&[]));
        mirror
    }

    /// Serves a PLATEAU ZIP with two meshes and a 1 MiB texture, preceded by `padding` unused bytes.
    pub fn put_dataset(&self, padding: usize, west: &[Building], east: &[Building]) {
        let mut rng = fastrand::Rng::with_seed(1);
        let texture = std::iter::repeat_with(|| rng.u8(..)).take(1 << 20).collect();
        let members = [
            ("udx/bldg/54390400_bldg_6697_op.gml", citygml::build_document(west).into_bytes()),
            ("udx/bldg/54390400_bldg_6697_appearance/wall.jpg", texture),
            ("udx/bldg/54390402_bldg_6697_op.gml", citygml::build_document(east).into_bytes()),
            ("udx/tran/54390400_tran_6697_op.gml", b"roads".to_vec()),
        ];
        let code_lists = citygml::list_code_lists(west.iter().chain(east));
        let zip = pack::build_zip_at_offset(
            padding as u64,
            members.map(|(name, bytes)| (name.into(), bytes)).into_iter().chain(code_lists),
        )
        .unwrap();
        self.state.lock().unwrap().files.insert(DATASET.into(), ServedFile::new(padding, zip));
        let dataset = |year, path| json!({ "cityCode": "11999", "year": year, "url": format!("{}{path}", self.url) });
        self.put(
            "/plateau/",
            json!({ "cities": [dataset(2023, DATASET), dataset(2020, "/old.zip")] }).to_string(),
        );
    }

    /// Serves the page and the files of a 国土数値情報 dataset. The index page keeps its other datasets.
    pub fn put_layer(&self, page: &str, terms: &str, files: &[(u16, &pack::File)]) {
        let pages = {
            let pages = &mut self.state.lock().unwrap().pages;
            let dataset = page.rsplit_once('-').map_or(page, |(dataset, _)| dataset);
            pages.insert(dataset.into(), page.into());
            pages.clone()
        };
        self.put(
            "/gml_datalist.html",
            ksj::build_index_page(
                &pages.values().map(String::as_str).chain(["L03-b-u-2021"]).collect::<Vec<_>>(),
            ),
        );
        self.put(&format!("/KsjTmplt-{page}.html"), ksj::build_dataset_page(terms, files));
        for (_, (name, bytes)) in files {
            self.put(&format!("/ksj/gml/data/{name}"), bytes.clone());
        }
    }

    /// Serves the official 国土数値情報 code lists, with exactly the built-in codes.
    pub fn put_code_lists(&self) {
        for list in
            tochi_sources::list_code_lists(&tochi_sources::RecipeCatalog::default()).unwrap()
        {
            let rows: String = list
                .built_in
                .iter()
                .flat_map(|code| ["<tr><td>", code, "</td><td>架空</td></tr>"])
                .collect();
            list.official_request
                .iter()
                .for_each(|page| self.put(&page.path, format!("<table>{rows}</table>")));
        }
    }

    /// Serves `bytes` for each URL that contains `url_part`.
    pub fn put(&self, url_part: &str, bytes: impl Into<Vec<u8>>) {
        self.state.lock().unwrap().files.insert(url_part.into(), ServedFile::new(0, bytes.into()));
    }

    /// Passes each request whose URL contains `url_part` to `handler`, one at a time. If it returns
    /// `None`, the request goes to the earlier handlers, and then to the files.
    pub fn add_handler(
        &self,
        url_part: &str,
        handler: impl FnMut(&Request) -> Option<Response> + Send + 'static,
    ) {
        self.state.lock().unwrap().handlers.push((url_part.into(), Arc::new(Mutex::new(handler))));
    }

    /// Answers one request on `stream`, such as a TLS session that another listener has accepted.
    pub fn serve_connection(&self, stream: impl Read + Write) {
        serve_connection(stream, &self.state);
    }

    /// Applies `fault` to the next `request_count` requests whose URL contains `url_part`.
    pub fn inject_fault(&self, url_part: &str, request_count: usize, fault: &Fault) {
        self.state
            .lock()
            .unwrap()
            .faults
            .extend(vec![(url_part.into(), fault.clone()); request_count]);
    }

    /// Counts the requests since [`Mirror::take_requests`] whose URL contains `url_part`.
    pub fn count_requests(&self, url_part: &str) -> usize {
        self.state
            .lock()
            .unwrap()
            .log
            .iter()
            .filter(|request| request.target.contains(url_part))
            .count()
    }

    /// Clears the log and any pending faults, and returns the requests whose URL contains `url_part`.
    pub fn take_requests(&self, url_part: &str) -> Vec<LoggedRequest> {
        let mut state = self.state.lock().unwrap();
        state.faults.clear();
        state.log.drain(..).filter(|request| request.target.contains(url_part)).collect()
    }
}

/// Builds an Overpass response dated `day`, with a way over one house for each of `names`.
pub fn build_overpass_response(day: &str, names: &[&str]) -> String {
    let ways: Vec<_> = names
        .iter()
        .zip(1..)
        .map(|(name, id)| {
            build_way(
                id,
                build_rectangle(100.0 + 100.0 * id as f64, 200.0, 10.0, 10.0),
                &[("name", name)],
            )
        })
        .collect();
    osm::encode_xml(&ways, &format!(r#"<meta osm_base="{day}T00:00:00Z"/>"#)).unwrap()
}

/// Answers one request: with a pending fault, else a handler's response, else a file, else status 404.
fn serve_connection(mut stream: impl Read + Write, state: &Mutex<State>) {
    let Some(request) = Request::read_from(&mut stream) else { return };
    let received_at = Instant::now();
    let fault = state.lock().unwrap().take_fault(&request.target);
    let response = match &fault {
        Some(Fault::Status(status, header)) => {
            let headers = format!("{header}\r\n");
            Response { headers, ..Response::new(*status, "<html>no</html>") }
        }
        Some(Fault::ReplaceBody(bytes)) => Response::new(200, bytes.clone()),
        _ => call_handlers(&request, state)
            .unwrap_or_else(|| state.lock().unwrap().serve_file(&request, fault.as_ref())),
    };
    let Response { status, headers, body } = response;
    let is_head = request.method == "HEAD";
    let bytes = match fault {
        _ if is_head => 0,
        Some(Fault::Truncate | Fault::Stall | Fault::TruncateAndReplace(_)) => body.len() / 2,
        _ => body.len(),
    };
    state.lock().unwrap().log.push(LoggedRequest {
        is_head,
        target: request.target,
        body: request.body,
        headers: request.headers,
        status,
        bytes,
        has_fault: fault.is_some(),
        received_at,
    });
    let head = format!(
        "HTTP/1.1 {status} Mirror\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    let message = [head.as_bytes(), &body[..bytes]].concat();
    drop(stream.write_all(&message).and_then(|()| stream.flush()));
    if matches!(fault, Some(Fault::Stall)) {
        std::thread::sleep(Duration::from_mins(1));
    }
}

/// Calls the matching handlers, the latest first, until one responds. `state` is unlocked meanwhile, so
/// a handler that blocks delays only its own requests.
fn call_handlers(request: &Request, state: &Mutex<State>) -> Option<Response> {
    let handlers = state.lock().unwrap().handlers.clone();
    handlers
        .iter()
        .rev()
        .filter(|(url_part, _)| request.target.contains(url_part))
        .find_map(|(_, handler)| handler.lock().unwrap()(request))
}

/// A response body: `padding` zero bytes, and then `bytes`.
struct ServedFile {
    padding: usize,
    bytes: Vec<u8>,
    etag: String,
}

impl ServedFile {
    fn new(padding: usize, bytes: Vec<u8>) -> Arc<Self> {
        let etag = format!("\"{}\"", tochi_store::sha256(&bytes));
        Arc::new(Self { padding, bytes, etag })
    }
}

impl State {
    fn take_fault(&mut self, target: &str) -> Option<Fault> {
        let index = self.faults.iter().position(|(url_part, _)| target.contains(url_part))?;
        Some(self.faults.remove(index).1)
    }

    /// Responds with the file that matches `request`, and honours its conditional and range headers.
    fn serve_file(&mut self, request: &Request, fault: Option<&Fault>) -> Response {
        let Request { target, headers, .. } = request;
        let matches = self.files.iter_mut().filter(|(url_part, _)| target.contains(*url_part));
        let Some((_, file)) = matches.max_by_key(|(url_part, _)| url_part.len()) else {
            return Response::new(404, "");
        };
        let served = Arc::clone(file);
        let ServedFile { padding, bytes, etag } = &*served;
        if let Some(Fault::TruncateAndReplace(replacement)) = fault {
            *file = ServedFile::new(0, replacement.clone());
        }
        let size = padding + bytes.len();
        let is_ranged = !matches!(fault, Some(Fault::IgnoreRange))
            && headers.get("if-range").is_none_or(|validator| validator == etag);
        let range = headers
            .get("range")
            .filter(|_| is_ranged)
            .and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
        if headers.get("if-none-match") == Some(etag) {
            Response::new(304, "")
        } else if let Some((first, last)) = range {
            let first = first.parse::<usize>().unwrap();
            let last = last.parse().unwrap_or(size).min(size - 1);
            let body: Vec<_> = (first..=last)
                .map(|index| index.checked_sub(*padding).map_or(0, |index| bytes[index]))
                .collect();
            Response::new(206, body)
                .with_header("ETag", etag)
                .with_header("Content-Range", &format!("bytes {first}-{last}/{size}"))
        } else if bytes.starts_with(&[0x1f, 0x8b]) {
            Response::new(200, bytes.clone()).with_header("Content-Encoding", "gzip")
        } else {
            Response::new(200, bytes.clone()).with_header("ETag", etag)
        }
    }
}
