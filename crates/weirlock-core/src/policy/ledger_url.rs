//! Where the ledger is. No message here repeats a password, or anything that might be one.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::store_url::Tls;
use crate::text::{Mistake, choose};

/// The ledger's database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LedgerUrl {
    /// A file. `None` means beside the table.
    Sqlite(Option<PathBuf>),
    /// A server.
    Postgres(Box<PostgresUrl>),
}

/// How to reach PostgreSQL.
#[derive(Clone, PartialEq, Eq)]
pub struct PostgresUrl {
    /// With its password. Of the options for TLS, it has only whether that is required.
    pub for_client: String,
    /// How the server's certificate is checked.
    pub tls: Tls,
    shown: String,
}

impl FromStr for LedgerUrl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        // SQLAlchemy's URLs name a driver, as in `postgresql+asyncpg`.
        let database = scheme.split('+').next().unwrap_or_default().to_ascii_lowercase();
        match (database.as_str(), rest) {
            ("sqlite", "") => Ok(Self::Sqlite(None)),
            ("sqlite", path) if PathBuf::from(path).is_absolute() => {
                Ok(Self::Sqlite(Some(path.into())))
            }
            ("sqlite", _) => {
                Err(Mistake::new(r#"give a full path, as in "sqlite:///var/lib/app/ledger.db""#))
            }
            ("postgres" | "postgresql", rest) => {
                Ok(Self::Postgres(PostgresUrl::parse(rest)?.into()))
            }
            _ => Err(Mistake::new(
                r#"a ledger is a URL, like "postgres://USER:PASSWORD@HOST/DATABASE" or "sqlite:///PATH""#,
            )),
        }
    }
}

impl PostgresUrl {
    /// The options for TLS mean what they do in `psql`.
    fn parse(rest: &str) -> Result<Self, Mistake> {
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = address.split_once('/').unwrap_or((address, ""));
        if database.contains('@') || query.contains('@') || authority.matches('@').count() > 1 {
            return Err(Mistake::new(
                r#"percent-encode the password: "/" is %2F, "?" is %3F and "@" is %40"#,
            ));
        }
        let mut options = Vec::new();
        let mut mode = "prefer";
        let mut tls = Tls::default();
        let mut certificate = None;
        let mut key = None;
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let path = || Some(PathBuf::from(&*percent_decode_str(value).decode_utf8_lossy()));
            match name {
                "sslmode" => {
                    let modes =
                        ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
                    mode = choose("sslmode", value, &modes.map(|mode| (mode, mode)))?;
                }
                "sslrootcert" if value == "system" => mode = "verify-full",
                "sslrootcert" => tls.ca = path(),
                "sslcert" => certificate = path(),
                "sslkey" => key = path(),
                _ => options.push(option),
            }
        }
        if certificate.is_some() != key.is_some() {
            return Err(Mistake::new("give both sslcert and sslkey, or neither"));
        }
        tls.identity = certificate.zip(key);
        tls.skips_checks = !mode.starts_with("verify") && tls.ca.is_none();
        tls.skips_name = mode != "verify-full";
        options.push(match mode {
            "disable" => "sslmode=disable",
            "allow" | "prefer" => "sslmode=prefer",
            _ => "sslmode=require",
        });
        let hosts = authority.rsplit('@').next().unwrap_or_default();
        Ok(Self {
            for_client: format!("postgres://{address}?{}", options.join("&")),
            tls,
            shown: format!("postgres://{hosts}/{database}"),
        })
    }
}

/// Without credentials.
impl fmt::Display for LedgerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(None) => f.write_str("sqlite://"),
            Self::Sqlite(Some(path)) => write!(f, "sqlite://{}", path.display()),
            Self::Postgres(url) => f.write_str(&url.shown),
        }
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_output_repeats_a_password() {
        for text in [
            "postgres://app:hunter2@host/db",
            "postgres://host/db?password=hunter2",
            "postgres://app:hunter2/x@host/db",
            "postgres://app:x?hunter2@host/db",
            "postgres://app:x@hunter2@host/db",
            "mysql://app:hunter2@host/db",
            "host=db password=hunter2",
        ] {
            let output = match text.parse::<LedgerUrl>() {
                Ok(url) => format!("{url} {url:?}"),
                Err(mistake) => mistake.message,
            };
            assert!(!output.contains("hunter2"), "{output}");
        }
    }
}
