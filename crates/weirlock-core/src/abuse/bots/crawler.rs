//! Crawlers that can be told from their impostors by their address.

use std::net::IpAddr;

use super::Site;
use crate::Subject;
use crate::limit::counter::stable_hash;
use crate::request::networks::Networks;

/// One of the policy's `[bots.crawlers]`.
#[derive(Debug, Clone)]
pub struct Crawler {
    /// In lower case. A `User-Agent` that contains this name claims to be this crawler.
    pub(crate) name: String,
    pub(crate) proof: Proof,
    pub(crate) subject: Subject,
}

/// What shows that an address is a crawler's.
#[derive(Debug, Clone)]
pub(crate) enum Proof {
    Ranges(Networks),
    /// Its reverse DNS name is in one of these domains, and resolves back to it.
    Domains(Vec<String>),
}

impl Crawler {
    /// Whether `address` is one of its own. `None` until DNS has said so.
    pub(super) fn has(&self, address: IpAddr, site: &Site) -> Option<bool> {
        match &self.proof {
            Proof::Ranges(ranges) => Some(ranges.contains(address)),
            Proof::Domains(_) => site.is_crawler(self.claim_of(address)),
        }
    }

    /// Whether the host with this DNS `name` is in one of its domains.
    pub fn owns(&self, name: &str) -> bool {
        let name = format!(".{}", name.trim_end_matches('.').to_ascii_lowercase());
        self.domains().iter().any(|domain| name.ends_with(&format!(".{domain}")))
    }

    /// A hash of the claim that `address` is this crawler's.
    pub fn claim_of(&self, address: IpAddr) -> u64 {
        stable_hash(&[format!("{address} {}", self.domains().join(" ")).as_bytes()])
    }

    fn domains(&self) -> &[String] {
        match &self.proof {
            Proof::Ranges(_) => &[],
            Proof::Domains(domains) => domains,
        }
    }
}
