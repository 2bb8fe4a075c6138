//! Store URLs. No message here repeats a password, or anything that might be one.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::text::{Mistake, choose, unknown};

/// Where counts are kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StoreUrl {
    /// In this process.
    Memory,
    /// In a file that the host's workers share. `None` means the default path.
    Local(Option<PathBuf>),
    /// In Redis or Valkey.
    Redis(Box<RedisUrl>),
}

/// How to reach Redis.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl {
    /// How the servers are arranged.
    pub topology: Topology,
    /// The server, the sentinels, or some of the cluster's nodes. Never empty.
    pub endpoints: Vec<Endpoint>,
    /// The login for the servers that hold the data.
    pub login: Login,
    /// The login for the sentinels.
    pub sentinel_login: Login,
    /// The database number.
    pub database: u16,
    /// Present for TLS.
    pub tls: Option<Tls>,
    shown: String,
}

/// How Redis servers are arranged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topology {
    /// One server.
    Single,
    /// The primary that sentinels know under this service name.
    Sentinel(String),
    /// Redis Cluster.
    Cluster,
}

/// Where one server listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// A host and a port.
    Tcp(String, u16),
    /// A Unix socket.
    Unix(PathBuf),
}

/// An ACL user and their password.
#[derive(Clone, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    /// It is read for each connection, as a cloud's tokens expire.
    pub password_file: Option<PathBuf>,
}

/// How a server's certificate is checked, and PEM files for that.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// The authority to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether to accept any certificate, unchecked.
    pub skips_checks: bool,
    /// Whether to accept a certificate that is for another host name.
    pub skips_name: bool,
}

const MAX_SERVERS: usize = 1000;
const SCHEMES: [&str; 10] = [
    "local",
    "memory",
    "redis",
    "rediss",
    "unix",
    "redis+unix",
    "redis+sentinel",
    "rediss+sentinel",
    "redis+cluster",
    "rediss+cluster",
];

/// The names are redis-py's, so that an app can give one URL to both.
const OPTIONS: &[&str] = &[
    "db",
    "username",
    "password",
    "password-file",
    "sentinel-username",
    "sentinel-password",
    "ssl-ca-certs",
    "ssl-certfile",
    "ssl-keyfile",
    "ssl-cert-reqs",
    "ssl-check-hostname",
];

/// These only tune redis-py. Weirlock has one deadline, `store_timeout`, and resends nothing.
const IGNORED_OPTIONS: &[&str] = &[
    "client-name",
    "decode-responses",
    "encoding",
    "encoding-errors",
    "health-check-interval",
    "lib-name",
    "lib-version",
    "max-connections",
    "protocol",
    "retry-on-error",
    "retry-on-timeout",
    "socket-connect-timeout",
    "socket-keepalive",
    "socket-read-size",
    "socket-timeout",
    "timeout",
];

impl FromStr for StoreUrl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let is_scheme = |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || c == '+');
        let Some((written, rest)) = text.trim().split_once("://").filter(|(s, _)| is_scheme(s))
        else {
            return Err(Mistake::new(
                r#"a store is a URL, like "local://" or "redis://HOST:6379""#,
            ));
        };
        let written = written.to_ascii_lowercase();
        match (written.replace("valkey", "redis").as_str(), rest) {
            ("memory", "") => Ok(Self::Memory),
            ("memory", _) => Err(Mistake::new(r#"write "memory://" with nothing after it"#)),
            ("local", "") => Ok(Self::Local(None)),
            ("local", path) if PathBuf::from(path).is_absolute() => {
                Ok(Self::Local(Some(path.into())))
            }
            // `local:///C:/app/table`
            ("local", path) if cfg!(windows) && path.get(2..3) == Some(":") => {
                Ok(Self::Local(Some(path.trim_start_matches('/').into())))
            }
            ("local", _) => {
                Err(Mistake::new(r#"give a full path, as in "local:///run/app/table""#))
            }
            (scheme, _) if SCHEMES.contains(&scheme) => {
                Ok(Self::Redis(Box::new(RedisUrl::parse(&written, scheme, rest)?)))
            }
            _ => Err(Mistake::new(unknown("kind of store", &written, &SCHEMES))),
        }
    }
}

impl RedisUrl {
    fn parse(written: &str, scheme: &str, rest: &str) -> Result<Self, Mistake> {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_unix = scheme.ends_with("unix");
        if path.contains('@') && !(is_unix && hosts.is_empty() && !path.contains(':'))
            || query.contains('@')
        {
            return Err(Mistake::new(
                r#"percent-encode the password: "/" is %2F, "?" is %3F and "@" is %40"#,
            ));
        }
        let (username, password) = login.split_once(':').unwrap_or((login, ""));
        let mut url = Self {
            topology: Topology::Single,
            endpoints: Vec::new(),
            login: Login {
                username: decoded(username),
                password: decoded(password),
                password_file: None,
            },
            sentinel_login: Login::default(),
            database: 0,
            tls: scheme.starts_with("rediss").then(Tls::default),
            shown: format!("{written}://{hosts}{}{path}", if path.is_empty() { "" } else { "/" }),
        };
        if is_unix {
            if !hosts.is_empty() || path.is_empty() {
                return Err(Mistake::new(
                    r#"give a full path, as in "redis+unix:///run/redis.sock""#,
                ));
            }
            url.endpoints
                .push(Endpoint::Unix(format!("/{}", decoded(path).unwrap_or_default()).into()));
        } else {
            url.read_servers(scheme, hosts, path.trim_end_matches('/'))?;
        }
        url.read_options(query)?;
        let Login { username, password, password_file } = &url.login;
        if password.is_some() && password_file.is_some() {
            return Err(Mistake::new("give either a password or a password_file"));
        } else if username.is_some() && password.is_none() && password_file.is_none() {
            return Err(Mistake::new(r#"write "USER:PASSWORD@HOST", or ":PASSWORD@HOST""#));
        } else if url.topology == Topology::Cluster && url.database != 0 {
            return Err(Mistake::new("a cluster has only database 0"));
        }
        Ok(url)
    }

    fn read_servers(&mut self, scheme: &str, hosts: &str, path: &str) -> Result<(), Mistake> {
        let mut database = path;
        let mut default_port = 6379;
        if scheme.ends_with("+cluster") {
            self.topology = Topology::Cluster;
        } else if scheme.ends_with("+sentinel") {
            let (service, rest) = path.split_once('/').unwrap_or((path, ""));
            let service = decoded(service).ok_or_else(|| {
                Mistake::new(r#"name the service, as in "redis+sentinel://HOST:26379/mymaster""#)
            })?;
            (self.topology, database, default_port) = (Topology::Sentinel(service), rest, 26379);
        } else if hosts.contains(',') {
            return Err(Mistake::new(
                r#"several hosts need "redis+cluster://" or "redis+sentinel://""#,
            ));
        }
        if hosts.split(',').count() > MAX_SERVERS {
            return Err(Mistake::new(format!("name {MAX_SERVERS} servers at most")));
        }
        let endpoints = hosts.split(',').map(|host| Endpoint::parse(host.trim(), default_port));
        self.endpoints = endpoints.collect::<Option<_>>().ok_or_else(|| {
            Mistake::new("write each server as HOST or HOST:PORT, with an IPv6 address in brackets")
        })?;
        if database.is_empty() { Ok(()) } else { self.read_database(database) }
    }

    fn read_database(&mut self, number: &str) -> Result<(), Mistake> {
        self.database =
            number.parse().map_err(|_| Mistake::new("the database must be a number"))?;
        Ok(())
    }

    fn read_options(&mut self, query: &str) -> Result<(), Mistake> {
        let names: Vec<_> =
            OPTIONS.iter().chain(IGNORED_OPTIONS).map(|&name| (name, name)).collect();
        let mut tls = Tls::default();
        let mut certificate = None;
        let mut key = None;
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let unnamed = || Mistake::new("write each option as NAME=VALUE");
            let (name, value) = option.split_once('=').ok_or_else(unnamed)?;
            let name = choose("option", name, &names);
            match name.map_err(|error| Mistake::new(error.message.replace('-', "_")))? {
                "db" => {
                    self.read_database(value)?;
                    self.shown += &format!("?db={}", self.database);
                }
                "password" => self.login.password = decoded(value),
                "password-file" => self.login.password_file = decoded(value).map(PathBuf::from),
                "sentinel-username" => self.sentinel_login.username = decoded(value),
                "sentinel-password" => self.sentinel_login.password = decoded(value),
                "username" => self.login.username = decoded(value),
                "ssl-cert-reqs" => {
                    let word = value.to_ascii_lowercase().replace("cert_", "");
                    // A server always shows a certificate, so "optional" checks it too.
                    let words = [("none", true), ("optional", false), ("required", false)];
                    tls.skips_checks = choose("ssl_cert_reqs", &word, &words)?;
                }
                "ssl-check-hostname" => {
                    let words = [
                        ("true", false),
                        ("yes", false),
                        ("1", false),
                        ("false", true),
                        ("no", true),
                        ("0", true),
                    ];
                    tls.skips_name = choose("ssl_check_hostname", value, &words)?;
                }
                "ssl-ca-certs" => tls.ca = decoded(value).map(PathBuf::from),
                "ssl-certfile" => certificate = decoded(value).map(PathBuf::from),
                "ssl-keyfile" => key = decoded(value).map(PathBuf::from),
                _ => {}
            }
        }
        if certificate.is_some() != key.is_some() {
            return Err(Mistake::new("give both ssl_certfile and ssl_keyfile, or neither"));
        }
        let files = Tls { identity: certificate.zip(key), ..tls };
        match &mut self.tls {
            Some(tls) => *tls = files,
            None if files == Tls::default() => {}
            None => {
                return Err(Mistake::new(r#"certificates need TLS: write "rediss", with two s"#));
            }
        }
        Ok(())
    }
}

impl Endpoint {
    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port =
            if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
        (!host.is_empty() && host.chars().all(plain)).then(|| Self::Tcp(host.into(), port))
    }
}

fn decoded(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into())
}

/// Without credentials.
impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory://"),
            Self::Local(None) => f.write_str("local://"),
            Self::Local(Some(path)) => write!(f, "local://{}", path.display()),
            Self::Redis(url) => f.write_str(&url.shown),
        }
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redis(text: &str) -> RedisUrl {
        match text.parse().unwrap() {
            StoreUrl::Redis(url) => *url,
            other => panic!("{other}"),
        }
    }

    #[test]
    fn every_part_of_a_url_is_read() {
        let url = redis("Valkeys+sentinel://app:p%40%2F@a,[::1]:7/main/3?sentinel_password=s");
        assert_eq!(url.topology, Topology::Sentinel("main".into()));
        assert_eq!(
            url.endpoints,
            [Endpoint::Tcp("a".into(), 26379), Endpoint::Tcp("::1".into(), 7)]
        );
        assert_eq!(url.login.username.as_deref(), Some("app"));
        assert_eq!(url.login.password.as_deref(), Some("p@/"));
        assert_eq!(url.sentinel_login.password.as_deref(), Some("s"));
        assert_eq!((url.database, url.tls.is_some()), (3, true));

        let url = redis("redis+unix://:pw@/run/redis.sock?db=2");
        assert_eq!(
            (&url.endpoints[0], url.database),
            (&Endpoint::Unix("/run/redis.sock".into()), 2)
        );
    }

    #[test]
    fn no_output_repeats_a_password() {
        for text in [
            "redis://:hunter2@host",
            "redis://host?password=hunter2",
            "redis://user:hunter2/x@host",
            "redis://user:1/hunter2@host",
            "redis://user:x?hunter2=1@host",
            "redis://hunter2@host",
            "redis://user:hunter2",
            "reddis://:hunter2@host",
            "user:hunter2@host://",
            "redis://host?pasword=hunter2",
            "redis+unix://:x/hunter2@/run/redis.sock",
        ] {
            let output = match text.parse::<StoreUrl>() {
                Ok(url) => format!("{url} {url:?}"),
                Err(mistake) => mistake.message,
            };
            assert!(!output.contains("hunter2"), "{output}");
        }
    }

    #[test]
    fn a_url_that_cannot_work_is_a_mistake() {
        for text in [
            "localhost:6379",
            "local://relative",
            "redis://",
            "redis://a,b",
            "redis://a/x",
            "redis+sentinel://a",
            "redis+cluster://a/1",
            "redis://a?ssl_ca_certs=/ca.pem",
            "rediss://a?ssl_certfile=/cert.pem",
        ] {
            assert!(text.parse::<StoreUrl>().is_err(), "{text}");
        }
    }
}
