//! When this process asks for each URL. Each fetch has a thread, so a server that hangs holds up no other.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::SyncSender;

use weirlock_core::policy::UrlPurpose;
use weirlock_core::time::Millis;

use super::answer::{Answer, Urgency};
use super::shared_answers::Question;
use crate::runtime::supervisor;

/// What wakes the thread that reloads.
pub(super) enum Message {
    Fetched(String, Box<Answer>),
    /// A token has named a key that isn't known.
    UnknownKey,
    /// The operator has asked for a reload.
    Reload,
}

#[derive(Clone, Default)]
pub(super) struct Schedule(BTreeMap<String, Fetch>);

#[derive(Clone, Default)]
struct Fetch {
    answer: Answer,
    is_running: bool,
    /// Why the latest answer can't be used.
    problem: Option<String>,
    /// How many answers in a row have had a body that can't be used.
    unusable: u32,
}

impl Schedule {
    /// Asks for `url`, if that is due. The answer is sent to `results`.
    pub(super) fn fetch_if_due(
        &mut self,
        (url, purpose): (&str, UrlPurpose),
        urgency: Urgency,
        now: Millis,
        folder: impl FnOnce() -> Option<PathBuf>,
        results: &SyncSender<Message>,
    ) {
        let fetch = self.0.entry(url.into()).or_default();
        let urgency = match urgency {
            Urgency::None if fetch.unusable > 0 => Urgency::Unusable(fetch.unusable),
            given => given,
        };
        if fetch.is_running || !fetch.answer.is_due(urgency, now) {
            return;
        }
        fetch.is_running = true;
        let known = fetch.answer.clone();
        let question = Question { url: url.into(), purpose, urgency, now, known, folder: folder() };
        let results = results.clone();
        supervisor::run_once("download", move || {
            let url = question.url.clone();
            drop(results.send(Message::Fetched(url, Box::new(question.answer()))));
        });
    }

    /// The URLs whose answers are still to come.
    pub(super) fn running(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, fetch)| fetch.is_running).map(|(url, _)| url.as_str())
    }

    /// Keeps the `answer`, and why its body is `unusable`, if it is. Returns the problem, if that
    /// is the first of a run.
    pub(super) fn end(
        &mut self,
        url: &str,
        answer: Answer,
        unusable: Option<String>,
    ) -> Option<&str> {
        let fetch = self.0.get_mut(url)?;
        let was_well = fetch.problem.is_none();
        fetch.is_running = false;
        fetch.unusable = if unusable.is_some() { fetch.unusable + 1 } else { 0 };
        fetch.problem = answer.error.clone().or(unusable);
        fetch.answer = answer;
        if was_well { fetch.problem.as_deref() } else { None }
    }

    /// Why the latest answer for `url` can't be used.
    pub(super) fn problem(&self, url: &str) -> Option<&str> {
        self.0.get(url)?.problem.as_deref()
    }
}
