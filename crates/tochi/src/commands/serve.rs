//! The command `serve`, and the socket binding of every command that listens.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use serde_json::json;
use tochi_web::Listeners;

use crate::app::App;
use crate::cli::Serve;
use crate::shutdown::ShutdownSignal;

const DEFAULT_PORT: u16 = 8080;

/// Serves the store until a termination signal arrives.
pub fn run(args: Serve, app: &App) -> Result<()> {
    let options = app.settings.resolve_server_options("gsi")?;
    let store = app.open_store()?;
    let shutdown = ShutdownSignal::register()?;
    let listeners = bind_listeners(app.settings.resolve_addresses(args))?;
    let url = format_url(&listeners.site)?;
    let metrics_url =
        listeners.metrics.as_ref().map(format_url).transpose()?.map(|url| url + "metrics");
    let metrics_line = metrics_url.as_ref().map_or_default(|url| format!("\nMetrics are at {url}"));
    app.console.print_result(
        &json!({ "url": url, "metrics_url": metrics_url }),
        format_args!("Serving {} at {url}{metrics_line}", store.display_name()),
    )?;
    tracing::info!(url, metrics_url, "serving");
    tochi_web::serve(store, listeners, options, || shutdown.is_requested())
}

/// Binds the site's address and, if one is given, the separate address for metrics.
pub fn bind_listeners(addresses: Serve) -> Result<Listeners> {
    let site = match addresses.listen {
        Some(address) => bind_address(&address)?,
        None => bind_default_port()?,
    };
    let metrics = addresses.metrics_listen.as_deref().map(bind_address).transpose()?;
    Ok(Listeners { site, metrics })
}

/// Binds `address`, such as `127.0.0.1:8080`.
pub fn bind_address(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| {
        format!("cannot listen on {address:?}; expected a free address such as 127.0.0.1:8080")
    })
}

/// Binds the default port on loopback, or any free port if that is in use.
fn bind_default_port() -> std::io::Result<TcpListener> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, DEFAULT_PORT)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        }
        result => result,
    }
}

/// Returns the base URL of `listener`, with a trailing slash.
pub fn format_url(listener: &TcpListener) -> Result<String> {
    Ok(format!("http://{}/", listener.local_addr()?))
}
