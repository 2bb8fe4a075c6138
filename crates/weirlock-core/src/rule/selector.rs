//! To which requests a rule applies, beyond their route, and whom it counts.

use super::attribute::{Attribute, Family};
use super::condition::{Condition, Reading, Wanted};
use super::facts::Facts;
use super::key::{Key, Payers};
use super::template::Template;
use crate::text::{Mistake, quoted, unknown};
use crate::{Request, Subject};

#[derive(Debug, Clone, Default)]
pub(crate) struct Selector {
    pub(crate) when: Option<Condition>,
    pub(crate) unless: Option<Condition>,
    pub(crate) by: Key,
    /// The rule's routes, from which `path.NAME` is read.
    routes: Vec<Template>,
}

impl Selector {
    /// Whom to charge, where `client` stands for `by = "caller"`. Empty if the rule doesn't apply,
    /// and `None` if there are too many.
    #[inline]
    pub(crate) fn payers(
        &self,
        client: &Subject,
        facts: &Facts<'_, impl Request>,
    ) -> Option<Payers> {
        let holds = |condition: &Condition, reading| condition.holds(reading, &self.routes, facts);
        let is_plain = self.when.is_none() && self.unless.is_none() && self.by == Key::Caller;
        let applies = || {
            self.is_recorded_in(facts.request)
                && self.has_its_sources(facts)
                && self.when.as_ref().is_none_or(|when| holds(when, Reading::AnyValue))
                && !self.unless.as_ref().is_some_and(|unless| holds(unless, Reading::EveryValue))
        };
        if is_plain || applies() {
            self.by.payers(client, &self.routes, facts)
        } else {
            Some(Payers::new())
        }
    }

    /// The subject of the client in `facts`, or of their group, if the rule could ever charge it.
    pub(crate) fn own_subject(&self, facts: &Facts<'_, impl Request>) -> Option<Subject> {
        let is_own = match self.by.parts() {
            [Attribute::Ip] => facts.client == facts.address,
            parts => !parts.is_empty() && parts.iter().all(Attribute::names_a_customer),
        };
        let holds = |condition: &Option<Condition>| condition.as_ref()?.holds_for_caller(facts);
        let may_apply = holds(&self.when) != Some(false) && holds(&self.unless) != Some(true);
        if !(is_own && may_apply) {
            return None;
        }
        Some(self.by.payers(&facts.client, &[], facts)?.pop()?.subject)
    }

    /// Whether the rule applies only to the callers or bots that it names.
    pub(crate) fn names_clients(&self) -> bool {
        self.when.iter().flat_map(|when| &when.0).any(|test| {
            test.attribute == Attribute::Caller && matches!(test.wanted, Wanted::Texts(_))
        })
    }

    pub(crate) fn attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.when.iter().chain(&self.unless).flat_map(Condition::attributes).chain(self.by.parts())
    }

    /// Whether the request shows every header that the rule uses. A replayed log lacks most
    /// headers.
    pub(crate) fn is_recorded_in(&self, request: &impl Request) -> bool {
        self.attributes().filter_map(Attribute::header).all(|header| request.records(header))
    }

    /// Until a database is downloaded, `unless = { country = "DE" }` must not deny everyone.
    fn has_its_sources(&self, facts: &Facts<'_, impl Request>) -> bool {
        let mut sources = self.attributes().filter_map(|each| each.source_in(facts.origins));
        sources.all(|source| source.is_some_and(|source| source.is_ready_for(facts.request)))
    }

    pub(crate) fn first_of(&self, family: Family) -> Option<&str> {
        self.attributes().find_map(|attribute| attribute.name_in(family))
    }

    /// Adds a `route` of the rule. Fails if the route lacks a `path.NAME` that the rule uses.
    pub(crate) fn add_route(&mut self, route: &str) -> Result<(), Mistake> {
        if self.first_of(Family::Path).is_none() {
            return Ok(());
        }
        let template = Template::new(route);
        let names: Vec<_> = template.names().collect();
        let mut wanted = self.attributes().filter_map(|attribute| attribute.name_in(Family::Path));
        if let Some(name) = wanted.find(|name| !names.contains(name)) {
            let fix = match names[..] {
                [] => format!("it needs a route with {{{name}}}"),
                _ => unknown("parameter", name, &names),
            };
            return Err(Mistake::new(format!("path.{name} is not in {}: {fix}", quoted(route))));
        }
        drop(wanted);
        self.routes.push(template);
        Ok(())
    }
}
