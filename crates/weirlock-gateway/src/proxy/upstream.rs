//! The upstream's address, and how to connect to it.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, Write};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use tower_service::Service;

const CONNECT_TIME: Duration = Duration::from_secs(10);

pub(super) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// `http://HOST[:PORT]`, `https://HOST[:PORT]` or `unix:PATH`.
#[derive(Debug, Clone)]
pub struct Upstream(Address);

#[derive(Debug, Clone)]
enum Address {
    Tcp(Scheme, Authority),
    Unix(PathBuf),
}

pub(super) enum Connector {
    Tcp(HttpsConnector<HttpConnector>, Uri),
    Unix(PathBuf),
}

pub(super) trait Stream: Read + Write + Send + Unpin {}

impl<S: Read + Write + Send + Unpin> Stream for S {}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SHAPE: &str = "give a URL like http://127.0.0.1:8000, or unix:/run/app.sock";
        match text.trim().strip_prefix("unix:") {
            Some(_) if !cfg!(unix) => return Err("this system has no Unix sockets"),
            Some("" | "//") => return Err(SHAPE),
            Some(path) => {
                return Ok(Self(Address::Unix(path.strip_prefix("//").unwrap_or(path).into())));
            }
            None => {}
        }
        let parts = text.trim().parse::<Uri>().map_err(|_| SHAPE)?.into_parts();
        let (Some(scheme), Some(authority)) = (parts.scheme, parts.authority) else {
            return Err(SHAPE);
        };
        if ![Scheme::HTTP, Scheme::HTTPS].contains(&scheme) || authority.as_str().contains('@') {
            return Err(SHAPE);
        } else if parts.path_and_query.is_some_and(|rest| rest != "/") {
            return Err("remove the path: each request keeps its own, so the URL can't have one");
        }
        Ok(Self(Address::Tcp(scheme, authority)))
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Address::Tcp(scheme, authority) => write!(f, "{scheme}://{authority}"),
            Address::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Upstream {
    /// Its name in a `Host` header.
    pub(super) fn host(&self) -> HeaderValue {
        let Address::Tcp(scheme, authority) = &self.0 else {
            return HeaderValue::from_static("localhost");
        };
        let usual_port = if *scheme == Scheme::HTTPS { 443 } else { 80 };
        let has_usual_port = authority.port_u16() == Some(usual_port);
        let name = if has_usual_port { authority.host() } else { authority.as_str() };
        name.parse().expect("an authority is a header's value")
    }

    pub(super) fn connector(&self) -> io::Result<Connector> {
        Ok(match &self.0 {
            Address::Tcp(scheme, _) => {
                let uri = self.to_string().parse().expect("it was read from a URL");
                Connector::Tcp(tcp_connector(scheme)?, uri)
            }
            Address::Unix(path) => Connector::Unix(path.clone()),
        })
    }
}

impl Connector {
    pub(super) async fn connect(&self) -> Result<Box<dyn Stream>, AnyError> {
        match self {
            Self::Tcp(connector, uri) => Ok(Box::new(connector.clone().call(uri.clone()).await?)),
            #[cfg(unix)]
            Self::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await?;
                Ok(Box::new(hyper_util::rt::TokioIo::new(stream)))
            }
            #[cfg(not(unix))]
            Self::Unix(path) => Err(format!("{} is a Unix socket", path.display()).into()),
        }
    }
}

fn tcp_connector(scheme: &Scheme) -> io::Result<HttpsConnector<HttpConnector>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIME));
    #[allow(deprecated, reason = "it is the provider that Redis's connections use")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // A minimal container image has no root certificates, so load them only for HTTPS.
    let tls = if *scheme == Scheme::HTTPS {
        HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider)?
    } else {
        let config = rustls::ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let config = config.with_root_certificates(rustls::RootCertStore::empty());
        HttpsConnectorBuilder::new().with_tls_config(config.with_no_client_auth())
    };
    Ok(tls.https_or_http().enable_http1().wrap_connector(tcp))
}
