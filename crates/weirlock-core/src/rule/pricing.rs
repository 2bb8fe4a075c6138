//! Who pays under a rule's quota, and how far past it each tier may go.

use super::Rule;
use super::attribute::Family;
use super::key::Key;
use crate::limit::DEFAULT;
use crate::{Subject, SubjectKind};

/// What billing needs to know of a rule, beside its limits.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pricing {
    /// Whose counts are billed.
    pub customers: Customers,
    /// The rule's `overage`, by tier.
    pub overage: Vec<(String, u64)>,
}

/// Whose counts a rule has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Customers {
    /// Each caller's own.
    #[default]
    Callers,
    /// Those of the groups of this kind.
    Groups(String),
    /// Such as an address's, or everyone's together.
    Nobody,
}

impl Pricing {
    /// How far the `tier` may go past its quota.
    pub fn overage_of(&self, tier: &str) -> u64 {
        let named =
            |wanted: &str| self.overage.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        named(tier).or_else(|| named(DEFAULT)).map_or(0, |&(_, overage)| overage)
    }
}

impl Customers {
    /// Whether `subject` can be one of them.
    pub fn include(&self, subject: &Subject) -> bool {
        match self {
            Self::Callers => subject.kind().is_caller() || subject.kind() == SubjectKind::Id,
            Self::Groups(kind) => {
                let group = subject.as_str().strip_prefix("group:").and_then(|g| g.split_once('/'));
                group.is_some_and(|(its_kind, _)| its_kind == kind)
            }
            Self::Nobody => false,
        }
    }
}

impl Rule {
    /// Who pays under it, and how far they may go.
    pub fn pricing(&self) -> Pricing {
        let customers = match self.counted_group() {
            Some(kind) => Customers::Groups(kind.into()),
            None if self.counts_customers() => Customers::Callers,
            None => Customers::Nobody,
        };
        Pricing { customers, ..self.pricing.clone() }
    }

    /// Whether it counts each caller, or each group of one kind.
    pub(crate) fn counts_customers(&self) -> bool {
        self.selector.by == Key::Caller || self.counted_group().is_some()
    }

    fn counted_group(&self) -> Option<&str> {
        let [only] = self.selector.by.parts() else { return None };
        only.name_in(Family::Group)
    }
}
