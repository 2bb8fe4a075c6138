//! [`Console`]: an operator with the further calls that the command and the dashboard make.

use std::ops::Deref;

use weirlock_core::Subject;
use weirlock_core::policy::Storage;

use super::Operator;
use crate::Error;

/// An [`Operator`], with the further calls that the command and the dashboard make.
#[derive(Debug, Clone)]
pub struct Console(Operator);

impl From<Operator> for Console {
    fn from(operator: Operator) -> Self {
        Self(operator)
    }
}

impl Deref for Console {
    type Target = Operator;

    fn deref(&self) -> &Operator {
        &self.0
    }
}

impl Console {
    /// The same console, whose changes the journal records as made by `who`.
    #[must_use]
    pub fn on_behalf_of(&self, who: String) -> Self {
        Self(Operator { who, ..self.0.clone() })
    }

    /// Passes warnings to `warn`, in place of the log.
    #[must_use]
    pub fn warning_through(self, warn: fn(&str)) -> Self {
        Self(Operator { warn: Some(warn), ..self.0 })
    }

    /// The store's URL and the app's name.
    pub fn storage(&self) -> &Storage {
        &self.policy.storage
    }

    /// The subject that `text` stands for.
    pub fn subject(&self, text: &str) -> Result<Subject, Error> {
        self.0.subject(text)
    }

    /// A warning, if no app of this name seems to use the store.
    pub fn unused_store_warning(&self) -> Result<Option<String>, Error> {
        let is_unused = self.with_control(|control| control.seems_unused())?;
        let storage = self.storage();
        let name = storage.name();
        Ok(is_unused.then(|| format!("no app named {name:?} has lately used {}", storage.url)))
    }

    /// Whether the app has an `allow` or `deny` list that this console can't see. Workers of version 1
    /// don't publish their lists.
    pub fn lacks_lists(&self) -> bool {
        self.published().is_some_and(|published| published.lacks_lists)
    }

    /// Unbans each subject in a block list that has a ban of its own. Returns how many were
    /// unbanned, and how many the list names.
    pub fn unban_list(&self, list: &[u8]) -> Result<(usize, usize), Error> {
        self.0.unban_list(list)
    }

    /// Sets an override for each row of a list, and returns how many. If any row is invalid, no
    /// override is set.
    pub fn set_limits(
        &self,
        list: &[u8],
        duration: Option<std::time::Duration>,
    ) -> Result<usize, Error> {
        self.0.set_limits(list, duration)
    }
}
