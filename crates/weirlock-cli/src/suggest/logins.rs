//! Finding the routes that check passwords, and the statuses that they send for a wrong one.

use std::collections::{BTreeMap, BTreeSet};

use super::client::{Client, Kind};
use super::routes::Routes;

/// A route is a login if its last path segment contains one of these words.
const WORDS: &[&str] = &["login", "logon", "signin", "xmlrpc"];
/// These words mean a login only if the route is a form, or has answered 401.
const HINTS: &[&str] = &["auth", "join", "register", "session", "signup", "token"];
const REFUSALS: [u16; 3] = [400, 401, 403];
const MAX_ROUTES: usize = 8;

/// Whether a route with this pattern may be a login.
pub(super) fn is_login(pattern: &str) -> bool {
    pattern.starts_with("POST ")
        && !pattern.contains('{')
        && (has_any(pattern, WORDS) || has_any(pattern, HINTS))
}

fn has_any(pattern: &str, words: &[&str]) -> bool {
    let last =
        pattern.rsplit('/').next().unwrap_or_default().to_ascii_lowercase().replace(['-', '_'], "");
    words.iter().any(|word| last.contains(word))
}

/// How often one route answered with one status, and to which kinds of client.
#[derive(Default)]
struct Answers {
    all: u64,
    to_people: u64,
    to_suspects: u64,
    /// See [`Client::pretends`].
    to_pretenders: u64,
}

#[derive(Default)]
pub(super) struct Logins {
    answers: BTreeMap<usize, BTreeMap<u16, Answers>>,
    /// The routes that may answer a wrong password with a success's status.
    forms: BTreeSet<usize>,
    /// How often people and other real clients have been refused.
    pub(super) honest_failures: u64,
}

impl Logins {
    pub(super) fn add(&mut self, client: &Client) {
        let kind = client.kind();
        for posts in &client.logins {
            let answers =
                self.answers.entry(posts.route).or_default().entry(posts.status).or_default();
            answers.all += posts.count;
            answers.to_suspects += if kind == Kind::Suspect { posts.count } else { 0 };
            match kind {
                Kind::Person => answers.to_people += posts.count,
                _ if client.pretends() => answers.to_pretenders += posts.count,
                _ => {}
            }
            if kind == Kind::Person && posts.status == 200
                || kind != Kind::Suspect && REFUSALS.contains(&posts.status)
            {
                self.honest_failures += posts.count;
            }
        }
    }

    /// Once all clients are added, drops the routes that turn out to be something else.
    pub(super) fn review(&mut self, routes: &Routes) {
        // WordPress's XML-RPC answers 200 to everything.
        let is_a_form = |&route: &usize| {
            routes.is_a_form(route) || has_any(&routes.all[route].pattern, &["xmlrpc"])
        };
        self.forms = self.answers.keys().copied().filter(is_a_form).collect();
        self.answers.retain(|route, answers| {
            let is_in_use = total(answers) >= 10 || answers.values().any(|a| a.all > a.to_suspects);
            let is_named = has_any(&routes.all[*route].pattern, WORDS);
            is_in_use && (is_named || self.forms.contains(route) || answers.contains_key(&401))
        });
    }

    /// The numbers of the login routes, the busiest first.
    pub(super) fn routes(&self) -> Vec<usize> {
        let mut routes: Vec<_> = self.answers.iter().collect();
        routes.sort_by_key(|(_, answers)| std::cmp::Reverse(total(answers)));
        routes.iter().take(MAX_ROUTES).map(|&(&route, _)| route).collect()
    }

    pub(super) fn failures(&self) -> BTreeSet<u16> {
        REFUSALS.into_iter().chain(self.disguised_failures()).collect()
    }

    /// The statuses from 200 to 303 that seem to mean a wrong password.
    ///
    /// Many forms answer a wrong password with the form again, or with a redirect. On a form that
    /// almost never answers 400, 401 or 403, a status counts as a failure in two cases: it is 200
    /// and people are let in by a redirect, or it goes mostly to clients that pretend to be
    /// browsers, and never to people. `login_failure` applies to all login routes, so a status that
    /// means success on any of them is left out.
    pub(super) fn disguised_failures(&self) -> BTreeSet<u16> {
        let mut failures = BTreeSet::new();
        let mut successes = BTreeSet::new();
        for (route, answers) in &self.answers {
            let refusals: u64 =
                REFUSALS.iter().filter_map(|status| answers.get(status)).map(|a| a.all).sum();
            let refuses_outright = refusals * 50 > total(answers) || !self.forms.contains(route);
            let lets_people_in_by_redirect = answers.range(302..=303).any(|(_, a)| a.to_people > 0);
            for (&status, Answers { all, to_people, to_pretenders, .. }) in answers.range(200..=303)
            {
                if status == 200 && lets_people_in_by_redirect && !refuses_outright {
                    failures.insert(status);
                } else if refuses_outright || *to_people > 0 {
                    successes.insert(status);
                } else if *all >= 20 && to_pretenders * 10 >= all * 8 {
                    failures.insert(status);
                }
            }
        }
        &failures - &successes
    }
}

fn total(answers: &BTreeMap<u16, Answers>) -> u64 {
    answers.values().map(|answers| answers.all).sum()
}
