//! The policy's `[networks]`: the country of a client's address, and the network that owns it.

use std::net::IpAddr;
use std::sync::Arc;

use maxminddb::{PathElement, Reader};

use super::Request;
use super::proxies::Proxies;
use crate::text::Mistake;

/// Where MaxMind, DB-IP and IPinfo keep each in a record.
const COUNTRY: [&[&str]; 4] = [
    &["country", "iso_code"],
    &["country_code"],
    &["country"],
    &["registered_country", "iso_code"],
];
const ASN: [&[&str]; 2] = [&["autonomous_system_number"], &["asn"]];

#[derive(Debug, Clone, Default)]
pub(crate) struct Origins {
    pub(crate) country: Option<Source>,
    pub(crate) asn: Option<Source>,
}

#[derive(Debug, Clone)]
pub(crate) enum Source {
    /// `None` until it is downloaded.
    Database(Option<Arc<Reader<Vec<u8>>>>),
    /// A header, which counts only if one of these proxies has sent it.
    Header(Box<str>, Box<Proxies>),
}

impl Source {
    pub(crate) fn read_database(bytes: &[u8]) -> Result<Arc<Reader<Vec<u8>>>, Mistake> {
        let mistake =
            |_| Mistake::new("it is not in MaxMind's format: give an unpacked .mmdb file");
        Reader::from_source(bytes.to_vec()).map(Arc::new).map_err(mistake)
    }

    /// Whether it can tell anything of `request`. A replayed log may lack the header.
    pub(crate) fn is_ready_for(&self, request: &impl Request) -> bool {
        match self {
            Self::Database(reader) => reader.is_some(),
            Self::Header(name, _) => request.records(name),
        }
    }

    fn find(
        &self,
        request: &impl Request,
        ip: Option<IpAddr>,
        paths: &[&[&str]],
    ) -> Option<String> {
        match self {
            Self::Header(name, proxies) => {
                if !proxies.trusts(request.peer()) {
                    return None;
                }
                let value = request.header(name)?;
                Some(str::from_utf8(&value).ok()?.trim().into())
            }
            Self::Database(reader) => {
                let record = reader.as_ref()?.lookup(ip?).ok()?;
                paths.iter().find_map(|path| {
                    let path: Vec<_> = path.iter().map(|key| PathElement::Key(key)).collect();
                    let number = || Some(record.decode_path::<u32>(&path).ok()??.to_string());
                    record.decode_path(&path).ok().flatten().or_else(number)
                })
            }
        }
    }
}

impl Origins {
    pub(crate) fn country(&self, request: &impl Request, ip: Option<IpAddr>) -> Option<String> {
        plain_country(&self.country.as_ref()?.find(request, ip, &COUNTRY)?)
    }

    pub(crate) fn asn(&self, request: &impl Request, ip: Option<IpAddr>) -> Option<String> {
        plain_asn(&self.asn.as_ref()?.find(request, ip, &ASN)?)
    }
}

/// A code of two characters, in upper case.
pub(crate) fn plain_country(text: &str) -> Option<String> {
    let is_code = text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_code.then(|| text.to_ascii_uppercase())
}

/// The number, without `AS`.
pub(crate) fn plain_asn(text: &str) -> Option<String> {
    Some(text.to_ascii_uppercase().trim_start_matches("AS").parse::<u32>().ok()?.to_string())
}
