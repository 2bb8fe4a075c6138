//! The site's own names. A scanner that goes through addresses doesn't know them.

use std::net::IpAddr;

use crate::Request;
use crate::request::networks::is_private;
use crate::rule::facts::plain_host;

/// Load balancers check an app by its address.
const HEALTH_CHECKS: [&str; 4] = ["ELB-HealthChecker", "GoogleHC", "kube-probe", "Amazon-Route53"];

/// In lower case. One may start with `*.`. Without any, every name is the site's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Hosts(pub(crate) Vec<String>);

impl Hosts {
    /// Whether a client from outside has asked for a host that isn't among these.
    pub(super) fn lack_that_of(&self, request: &impl Request, client: Option<IpAddr>) -> bool {
        if self.0.is_empty() || !request.records("host") {
            return false;
        }
        let text =
            |name| String::from_utf8_lossy(&request.header(name).unwrap_or_default()).into_owned();
        let forwarded = text("x-forwarded-host");
        let host = text("host");
        let host = plain_host(&host);
        let is_inside = match client {
            Some(client) if client.is_loopback() => {
                host == "localhost" || host == "[::1]" || host.starts_with("127.")
            }
            client => client.is_none_or(is_private),
        };
        let is_check = || HEALTH_CHECKS.iter().any(|name| text("user-agent").starts_with(name));
        !(is_inside || self.have(&host) || self.have(&plain_host(&forwarded)) || is_check())
    }

    fn have(&self, host: &str) -> bool {
        self.0
            .iter()
            .any(|own| own.strip_prefix('*').map_or(own == host, |end| host.ends_with(end)))
    }
}
