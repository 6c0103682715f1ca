//! The validation of parameters by OGC API Features.

use crate::support::harness::{Sandbox, build_house};

#[test]
fn an_unknown_or_invalid_parameter_is_a_bad_request() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2023", &[build_house(1, 0.0, 0.0)]);
    let server = sandbox.start_server("serve");
    let get_status = |path: &str| server.get(path, &[]).status().as_u16();
    let collection = "/ogc/collections/buildings";
    let items = format!("{collection}/items");
    let item = format!("{items}/{}", sandbox.get_asset_id("plateau:11999-bldg-1"));
    for path in ["/ogc", "/ogc/conformance", "/ogc/collections", collection, &items, &item] {
        let statuses = ["f=json", "foo=1"].map(|query| get_status(&format!("{path}?{query}")));
        assert_eq!(statuses, [200, 400], "{path}");
    }
    for (query, expected_status) in [
        ("datetime=2021-03-01T09:00:00%2B09:00", 200),
        ("datetime=2021-03-01T09:00:00+09:00/2021-03-01T00:00:00Z", 200),
        ("datetime=2021-03-01/..", 200),
        ("datetime=/2021-03-01T00:00:00Z", 200),
        ("datetime=nonsense", 400),
        ("datetime=2021-02-30T00:00:00Z", 400),
        ("datetime=2022-01-01/2021-01-01", 400),
        ("datetime=../..", 400),
        ("bbox=1,2,3", 400),
        ("limit=0", 400),
        ("cursor=nonsense", 400),
    ] {
        assert_eq!(get_status(&format!("{items}?{query}")), expected_status, "{query}");
    }
}
