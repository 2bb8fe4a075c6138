//! What a command learns of the app's policy from the store, if it was given no policy file.

use weirlock_core::{Mode, Policy};

use super::Operator;
use super::fleet::hosts;
use crate::control::Control;
use crate::fault::Fault;
use crate::runtime::clock::system_time;

pub(super) struct Published {
    policy: Policy,
    /// Whether the app has an `allow` or a `deny` list that the store doesn't have.
    pub(super) lacks_lists: bool,
}

impl Operator {
    /// The policy with the app's lists, its `ipv6_prefix`, and whether it is off.
    pub(super) fn app_policy(&self) -> &Policy {
        self.published().map_or(&self.policy, |published| &published.policy)
    }

    /// If the store can't be read, the operator's next call to it says why.
    pub(super) fn published(&self) -> Option<&Published> {
        if self.knows_policy {
            return None;
        } else if let Some(known) = self.published.get() {
            return Some(known);
        }
        let read = self.read_published(&mut *(self.control)()).ok()?;
        Some(self.published.get_or_init(|| read))
    }

    fn read_published(&self, control: &mut dyn Control) -> Result<Published, Fault> {
        let mut policy = Policy::clone(&self.policy);
        let mut lacks_lists = false;
        if let Some(settings) = self.catalog(control)?.settings {
            policy.ipv6_prefix = settings.ipv6_prefix.unwrap_or(policy.ipv6_prefix);
            match control.lists(settings.lists_id)? {
                Some(lists) => policy.decode_lists(&lists),
                None => lacks_lists = settings.has_lists,
            }
        }
        // The app's own Redis user may not read these.
        let hosts = hosts(control, system_time()).unwrap_or_default();
        if hosts.values().any(|host| host.off > 0) && hosts.values().all(|h| h.off == h.workers) {
            policy.is_off = true;
            policy.mode = Mode::Shadow;
        }
        Ok(Published { policy, lacks_lists })
    }
}
