//! A TLS server under a private certificate authority, and a proxy. Both lead only to the mirror.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::handler::Request;
use crate::support::mirror::Mirror;

/// The first byte of a SOCKS5 handshake.
const SOCKS_VERSION: u8 = 5;

/// Calls `serve` on a thread of its own for each connection to a new loopback port.
fn start_listener(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream.unwrap()));
        }
    });
    address
}

/// Serves the mirror's files over TLS.
pub struct TlsServer {
    pub address: SocketAddr,
    /// The certificate of the authority that has issued the server's, in PEM.
    pub authority_pem: String,
}

impl TlsServer {
    pub fn start(mirror: &Mirror) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Private test authority");
        let [authority_key, server_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let authority_pem = authority.self_signed(&authority_key).unwrap().pem();
        let certificate = CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&server_key, &Issuer::new(authority, authority_key))
            .unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], server_key.into())
            .unwrap();
        let config = Arc::new(config);
        let mirror = mirror.clone();
        let address = start_listener(move |socket| {
            let connection = ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut stream = StreamOwned::new(connection, socket);
            mirror.serve_connection(&mut stream);
            stream.conn.send_close_notify();
            drop(stream.flush());
        });
        Self { address, authority_pem }
    }
}

/// A proxy that speaks HTTP and SOCKS5 on one port.
pub struct Proxy {
    pub address: SocketAddr,
    /// `CONNECT`, `SOCKS` or the method of a forwarded request, for each connection.
    log: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Starts a proxy whose tunnels all end at `server`, and which answers forwarded requests from
    /// `mirror`. `CONNECT` requires the login `user:hunter2`.
    pub fn start(mirror: &Mirror, server: &TlsServer) -> Self {
        let log = Arc::<Mutex<Vec<String>>>::default();
        let shared_log = Arc::clone(&log);
        let mirror = mirror.clone();
        let target = server.address;
        let address = start_listener(move |client| {
            drop(serve_proxy_connection(client, &mirror, target, &shared_log));
        });
        Self { address, log }
    }

    /// Returns the proxy's URL for HTTP, with `password`.
    pub fn format_url(&self, password: &str) -> String {
        format!("http://user:{password}@{}", self.address)
    }

    /// Clears the log, and returns the kind of each connection since the last call.
    pub fn take_connections(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock())
    }
}

fn serve_proxy_connection(
    mut client: TcpStream,
    mirror: &Mirror,
    target: SocketAddr,
    log: &Mutex<Vec<String>>,
) -> io::Result<()> {
    let mut head = [0; 4];
    client.peek(&mut head)?;
    if head[0] == SOCKS_VERSION {
        log.lock().push("SOCKS".into());
        // The client offers one method, which is no authentication, and then names an IPv4 address.
        client.read_exact(&mut [0; 3])?;
        client.write_all(&[SOCKS_VERSION, 0])?;
        client.read_exact(&mut [0; 10])?;
        client.write_all(&[SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    } else if &head == b"CONN" {
        log.lock().push("CONNECT".into());
        let request = Request::read_from(&client).unwrap();
        if request
            .headers
            .get("proxy-authorization")
            .is_none_or(|login| login != "Basic dXNlcjpodW50ZXIy")
        {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
        }
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    } else {
        log.lock().push(String::from_utf8_lossy(&head).trim().into());
        mirror.serve_connection(&client);
        return Ok(());
    }
    let server = TcpStream::connect(target)?;
    std::thread::scope(|scope| {
        for (mut reader, mut writer) in [(&client, &server), (&server, &client)] {
            scope.spawn(move || {
                drop(io::copy(&mut reader, &mut writer));
                drop(writer.shutdown(Shutdown::Write));
            });
        }
    });
    Ok(())
}
