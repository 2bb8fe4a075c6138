//! What a process learns about the app beyond the policy: which paths exist, and the login routes.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::target::{Kind, Target};
use crate::hashes::Hashes;
use crate::request::part::PartRoutes;
use crate::request::route::{Matches, Routes};

/// Which paths the app has, learnt from its responses. Used where a door can't ask the router.
#[derive(Debug, Default)]
pub struct Site {
    /// The endpoints that have answered with 2xx or 304.
    served: Hashes,
    /// The suspect paths that have answered with 404.
    lacking: Hashes,
    /// The paths on which the app has reported a login.
    reported_logins: Hashes,
    has_served_a_script: AtomicBool,
    logins: OnceLock<Routes>,
    /// The products that have answered with 404, and those that have answered otherwise.
    lacking_products: AtomicU32,
    served_products: AtomicU32,
    pub(crate) parts: PartRoutes,
    /// The claims of crawlers that DNS has confirmed, and those that it has refuted.
    crawlers: Hashes,
    impostors: Hashes,
}

impl Site {
    /// Treats these routes as logins, as if the policy listed them. Only the first call counts.
    pub fn declare_logins(&self, patterns: &[String]) {
        let mut routes = Routes::default();
        if patterns.iter().filter(|pattern| routes.insert(pattern, 0).is_ok()).count() > 0 {
            self.logins.get_or_init(|| routes);
        }
    }

    /// Whether any login routes have been declared.
    pub fn has_logins(&self) -> bool {
        self.logins.get().is_some()
    }

    /// Records what DNS says of a crawler's [claim](super::Crawler::claim_of).
    pub fn learn_crawler(&self, claim: u64, is_genuine: bool) {
        if is_genuine { self.crawlers.insert(claim) } else { self.impostors.insert(claim) }
    }

    /// Forgets what DNS has said, as addresses change hands.
    pub fn forget_crawlers(&self) {
        self.crawlers.clear();
        self.impostors.clear();
    }

    pub(super) fn is_crawler(&self, claim: u64) -> Option<bool> {
        if self.crawlers.contains(claim) {
            return Some(true);
        }
        self.impostors.contains(claim).then_some(false)
    }

    pub(super) fn is_login(&self, method: &str, path: &str) -> bool {
        let mut found = Matches::new();
        if let Some(routes) = self.logins.get() {
            routes.match_any_reading(method, path, &mut found);
        }
        !found.is_empty()
    }

    pub(super) fn learn(&self, target: &Target, status: u16) {
        if let Some(product) = target.product {
            match status {
                404 => self.lacking_products.fetch_or(1 << product, Relaxed),
                // A site may redirect every path to HTTPS.
                301 | 308 | 400 => 0,
                _ => self.served_products.fetch_or(1 << product, Relaxed),
            };
        }
        match status {
            200..300 | 304 => {
                self.served.insert(target.endpoint);
                self.lacking.remove(target.whole);
                if target.is_script && !self.serves_scripts() {
                    self.has_served_a_script.store(true, Relaxed);
                }
            }
            404 if target.kind == Kind::Suspect => self.lacking.insert(target.whole),
            _ => {}
        }
    }

    pub(super) fn learn_login(&self, target: &Target) {
        self.reported_logins.insert(target.whole);
    }

    pub(super) fn has_reported_login(&self, target: &Target) -> bool {
        self.reported_logins.contains(target.whole)
    }

    /// Whether a path such as `/a.php` has been answered.
    pub(super) fn serves_scripts(&self) -> bool {
        self.has_served_a_script.load(Relaxed)
    }

    /// Whether the target would be an item of an endpoint that exists.
    pub(super) fn has_endpoint_for(&self, target: &Target) -> bool {
        target.may_be_an_item && self.served.contains(target.endpoint)
    }

    /// Whether anything in the target's first folder has been served.
    pub(super) fn serves_folder_of(&self, target: &Target) -> bool {
        self.served.contains(target.endpoint)
    }

    /// Whether the target is a page of a product, such as phpMyAdmin, that has only ever got 404.
    pub(super) fn lacks_product_of(&self, target: &Target) -> bool {
        let lacking = self.lacking_products.load(Relaxed) & !self.served_products.load(Relaxed);
        target.product.is_some_and(|product| lacking & 1 << product != 0)
    }

    pub(super) fn lacks(&self, target: &Target) -> bool {
        self.lacking.contains(target.whole) && !self.has_endpoint_for(target)
    }
}
