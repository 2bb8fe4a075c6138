//! Sets of HTTP statuses.

use std::ops::RangeInclusive;
use std::sync::Arc;

/// A set of HTTP statuses, such as `[422, "5xx"]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Statuses(Option<Arc<Vec<RangeInclusive<u16>>>>);

impl Statuses {
    pub(crate) fn new(ranges: Vec<RangeInclusive<u16>>) -> Self {
        Self((!ranges.is_empty()).then(|| ranges.into()))
    }

    /// Whether `status` is in the set.
    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().flat_map(|ranges| ranges.iter()).any(|range| range.contains(&status))
    }

    /// Whether it has no status.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}
