//! A loopback mock of the property sales API, which rate-limits some requests with status 429.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use fastrand::Rng;
use flate2::Compression;
use flate2::read::GzEncoder;
use parking_lot::RwLock;
use tochi_sample::reinfolib::{Sale, build_sales_response};

pub const CITIES_PER_PREFECTURE: u32 = 36;
pub const DISTRICTS_PER_CITY: u32 = 80;
/// One request in this many gets a 429.
const THROTTLE_PERIOD: usize = 50;
/// The average price of the generated sales.
const YEN_PER_M2: u64 = 200_000;

/// A prefecture, a year and a quarter.
pub type SalesRequest = (u32, u16, u8);

/// The state of the mock server, whose thread runs until the process exits.
#[derive(Default)]
pub struct Mirror {
    /// The gzipped response for each query string.
    responses: RwLock<std::collections::BTreeMap<String, Vec<u8>>>,
    pub request_count: AtomicUsize,
}

/// Returns the previous calendar year.
pub fn get_last_year() -> Result<u16> {
    Ok(tochi_model::Instant::now().as_edition().year().context("the clock has no year")? - 1)
}

/// Returns a distinct name for each district `number` below 100: one katakana for each digit, and 町.
pub fn get_district_name(number: u32) -> String {
    [number / 10, number % 10]
        .map(|digit| char::from_u32('カ' as u32 + 2 * digit).unwrap_or('ン'))
        .iter()
        .chain(&['町'])
        .collect()
}

impl Mirror {
    /// Starts the server, and writes a `tochi.toml` in `data_directory` with its URL for every publisher.
    pub fn start(data_directory: &Path) -> Result<Arc<Self>> {
        let mirror = Arc::new(Self::default());
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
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
        ]
        .map(|name| format!("{name}_url = '{url}'\n"))
        .concat();
        fs::write(
            data_directory.join("tochi.toml"),
            format!("[publishers]\n{endpoints}reinfolib_key = 'none'\npatience_seconds = 6\n"),
        )?;
        let shared_mirror = Arc::clone(&mirror);
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| drop(shared_mirror.respond(&stream)))
        });
        Ok(mirror)
    }

    /// Sets the response to the given request. It has `count` random sales.
    pub fn set_response(
        &self,
        (prefecture, year, quarter): SalesRequest,
        count: usize,
        seed: u64,
    ) -> Result<()> {
        let mut random = Rng::with_seed(
            seed ^ u64::from(prefecture) << 32 ^ u64::from(year) << 16 ^ u64::from(quarter),
        );
        let generate_sale = |_| {
            let city = format!("{prefecture:02}{}", 201 + random.u32(..CITIES_PER_PREFECTURE));
            Sale::random(
                &city,
                &get_district_name(random.u32(..DISTRICTS_PER_CITY)),
                (year, quarter),
                YEN_PER_M2,
                &mut random,
            )
        };
        let mut compressed = Vec::new();
        GzEncoder::new(
            build_sales_response(&(0..count).map(generate_sale).collect::<Vec<_>>()).as_bytes(),
            Compression::fast(),
        )
        .read_to_end(&mut compressed)?;
        self.responses
            .write()
            .insert(format!("year={year}&quarter={quarter}&area={prefecture:02}"), compressed);
        Ok(())
    }

    fn respond(&self, mut stream: &TcpStream) -> Result<()> {
        let head: Vec<_> = BufReader::new(stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        // The request line is `GET {path}?{query} HTTP/1.1`.
        let query = head.first().and_then(|line| line.split(['?', ' ']).nth(2)).unwrap_or_default();
        let request_number = self.request_count.fetch_add(1, Ordering::Relaxed) + 1;
        let responses = self.responses.read();
        let (status, body) = match responses.get(query) {
            _ if request_number.is_multiple_of(THROTTLE_PERIOD) => {
                ("429 Too Many Requests\r\nRetry-After: 0", &[][..])
            }
            Some(body) => ("200 OK\r\nContent-Encoding: gzip", &body[..]),
            None => ("404 Not Found", &[][..]),
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )?;
        Ok(stream.write_all(body)?)
    }
}
