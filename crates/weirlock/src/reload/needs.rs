//! What this process needs of a policy. A reload that would break it is rejected.

use std::collections::BTreeSet;

use weirlock_core::Policy;
use weirlock_core::internal::PolicyErrorInternals;
use weirlock_core::policy::PolicyError;

#[derive(Clone, Default)]
pub(super) struct Needs {
    /// The meters that the app's code uses.
    pub(super) meters: BTreeSet<String>,
    pub(super) sees_no_responses: bool,
}

impl Needs {
    pub(super) fn check(&self, policy: &Policy) -> Result<(), PolicyError> {
        if let Some(meter) = self.meters.iter().find(|meter| policy.check_meter(meter).is_err()) {
            return Err(PolicyError::new(format!(
                "the app charges the meter {meter:?}, and no rule has it: add such a rule"
            )));
        }
        if self.sees_no_responses && policy.has_cost_headers {
            return Err(PolicyError::new(
                "forward-auth never sees a response, so a rule with cost_header would charge every \
                 request its whole cost: remove cost_header, or run the gateway with --upstream",
            ));
        }
        Ok(())
    }
}
