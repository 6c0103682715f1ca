//! The web server: HTML pages, map tiles, the JSON API, OGC API Features and MCP.
//!
//! Handlers read only published data, through `tochi_query`. A request passes from `server` through
//! `middleware` to a handler in `pages`, `api` or `tiles`, and all of them share `state`.

mod api;
mod error;
mod http;
mod middleware;
mod options;
mod pages;
mod server;
mod state;
mod tiles;

pub use options::{Basemap, CorsOrigins, ServerOptions};
pub use server::probes::serve_probes;
pub use server::{Listeners, serve, serve_mcp};
