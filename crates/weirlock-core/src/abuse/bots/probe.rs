//! Whether a request is a probe: a look for something to attack.

use percent_encoding::percent_decode;

use super::agent::Claim;
use super::target::{Kind, Target, is_for_people};
use super::{Category, Site};
use crate::abuse::risk::Signal;
use crate::{Initiator, Request, Routing};

const INJECTIONS: [&str; 5] = ["../../", "<script", "union select", "union all select", "${jndi"];
const MAX_QUERY: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Probe {
    No,
    /// If the app turns out not to have the path.
    IfLost,
    Sure,
}

impl Probe {
    pub(super) fn judge(
        request: &impl Request,
        (target, claim, initiator): (&Target, &Claim, Initiator),
        site: &Site,
    ) -> Self {
        let is_bare = || is_bare_program(request, initiator, claim);
        let has_injection = is_injection(&request.query()) && is_bare();
        let is_sure = match target.kind {
            _ if has_injection && request.inner_path() == "/" => true,
            _ if has_injection && request.routing() == Routing::Missed => true,
            Kind::Ordinary | Kind::Asset => false,
            Kind::Traversal => true,
            Kind::Secret => request.routing() != Routing::Reached,
            Kind::Suspect => match request.routing() {
                Routing::Unknown => {
                    site.lacks(target)
                        || is_by_a_fake(request, target, claim, site)
                        || initiator == Initiator::Program
                            && is_a_guess(request, target, claim, site)
                }
                routing => routing == Routing::Missed,
            },
        };
        let is_foreign_script = || target.is_script && !site.serves_scripts() && is_bare();
        match is_sure {
            true => Self::Sure,
            false if has_injection || target.kind == Kind::Suspect || is_foreign_script() => {
                Self::IfLost
            }
            false => Self::No,
        }
    }
}

/// Whether a program asks of its own accord. A person's search or bookmark, or a crawler's old link,
/// may look like an attack.
pub(super) fn is_bare_program(request: &impl Request, initiator: Initiator, claim: &Claim) -> bool {
    initiator == Initiator::Program
        && request.header("referer").is_none()
        && matches!(claim.category, None | Some(Category::Scanner | Category::HttpLibrary))
}

/// Whether a program guesses where a product may be, of which the app has shown no sign.
fn is_a_guess(request: &impl Request, target: &Target, claim: &Claim, site: &Site) -> bool {
    let is_nameless = claim.signal == Some(Signal::JunkAgent);
    site.lacks_product_of(target)
        && is_for_people(request.inner_path())
        && request.header("authorization").is_none()
        && request.header("referer").is_none()
        && (is_nameless || !site.serves_folder_of(target))
}

/// Whether a fake browser asks for a page that only people use. Some honest programs send no agent.
fn is_by_a_fake(request: &impl Request, target: &Target, claim: &Claim, site: &Site) -> bool {
    claim.signal == Some(Signal::JunkAgent)
        && request.header("user-agent").is_some()
        && matches!(request.method(), "GET" | "HEAD")
        && is_for_people(request.inner_path())
        && !site.has_endpoint_for(target)
}

fn is_injection(query: &[u8]) -> bool {
    let query = &query[..query.len().min(MAX_QUERY)];
    if !query.iter().any(|byte| b"%+/<$".contains(byte)) {
        return false;
    }
    let plain = percent_decode(query).decode_utf8_lossy().to_ascii_lowercase().replace('+', " ");
    INJECTIONS.iter().any(|injection| plain.contains(injection))
}
