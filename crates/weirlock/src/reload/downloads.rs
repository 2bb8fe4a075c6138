//! Keeping the policy's downloads up to date, and telling the operator of those that aren't.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use weirlock_core::policy::UrlPurpose;

use super::answer::{Answer, Urgency};
use super::schedule::{Message, Schedule};
use super::{Shared, download};
use crate::host::Host;
use crate::telemetry::events::EventKind;
use crate::telemetry::health::Concern;

const FIRST_DOWNLOADS: Duration = Duration::from_secs(5);

impl Shared {
    /// Gives the downloads a few seconds, so that the first request has them.
    pub(super) fn download_at_start(&self, schedule: &mut Schedule, host: &Host) {
        let (sender, results) = mpsc::sync_channel(16);
        let deadline = Instant::now() + FIRST_DOWNLOADS;
        // A download may name another URL, so this goes on until nothing is due.
        while Instant::now() < deadline {
            self.fetch_what_is_due(schedule, |_| Urgency::Start, host, &sender);
            let left = || deadline.saturating_duration_since(Instant::now());
            let mut fetched = Vec::new();
            for _ in schedule.running() {
                if let Ok(Message::Fetched(url, answer)) = results.recv_timeout(left()) {
                    fetched.push((url, *answer));
                }
            }
            if fetched.is_empty() {
                break;
            }
            self.take_answers(fetched, schedule, host);
        }
        let mut late = Answer::default();
        late.error = Some(format!("the server has not answered in {FIRST_DOWNLOADS:?}"));
        let late = schedule.running().map(|url| (url.into(), late.clone())).collect();
        self.take_answers(late, schedule, host);
    }

    pub(super) fn fetch_what_is_due(
        &self,
        schedule: &mut Schedule,
        urgency_of: impl Fn(&str) -> Urgency,
        host: &Host,
        results: &SyncSender<Message>,
    ) {
        let loader = self.loader.load_full();
        for url in loader.downloads.keys() {
            let wanted = (url.as_str(), self.purpose_of(url));
            schedule.fetch_if_due(
                wanted,
                urgency_of(url),
                host.clock.now(),
                || loader.folder(),
                results,
            );
        }
    }

    pub(super) fn take_answers(
        &self,
        fetched: Vec<(String, Answer)>,
        schedule: &mut Schedule,
        host: &Host,
    ) {
        let with_bodies = fetched.iter().filter(|(_, answer)| !answer.body.is_empty());
        let bodies = with_bodies.map(|(url, answer)| (url.clone(), answer.body.clone())).collect();
        let mut unusable = self.change_loader(|loader| {
            let own = loader.own_download();
            let (policy, unusable) = loader.take_downloads(bodies, &self.needs.load());
            match (policy, loader.own_url()) {
                (Some(policy), Some(url)) if own != loader.own_download() => {
                    self.take_reload(&download::shown(url), Ok(policy), host);
                }
                (Some(policy), _) => self.put_in_force(policy, host),
                (None, _) => {}
            }
            unusable
        });
        for (url, answer) in fetched {
            if let Some(why) = schedule.end(&url, answer, unusable.remove(&url)) {
                host.events.emit(EventKind::DownloadFailed, self.describe(&url, why));
            }
        }
        self.review_downloads(schedule, host);
    }

    /// Lets the requests that wait for new keys go on, unless those are still being fetched.
    pub(super) fn end_wait_for_keys(&self, schedule: &Schedule) {
        let policy = self.policy.load();
        if !schedule.running().any(|url| policy.key_url() == Some(url)) {
            self.expects_keys_until.store(0, Relaxed);
        }
    }

    /// Shows in `health` the downloads that are missing or out of date.
    pub(super) fn review_downloads(&self, schedule: &Schedule, host: &Host) {
        let mut of_callers = Vec::new();
        let mut others = Vec::new();
        for (url, copy) in &self.loader.load().downloads {
            let Some(why) = schedule.problem(url) else { continue };
            let lacks_keys = copy.is_none() && self.purpose_of(url) == UrlPurpose::Credentials;
            let list = if lacks_keys { &mut of_callers } else { &mut others };
            list.push(self.describe(url, why));
        }
        for (concern, mut problems) in [(Concern::NoKeys, of_callers), (Concern::Download, others)]
        {
            problems.sort();
            host.health.show(concern, problems.into_iter().reduce(|all, next| all + "; " + &next));
        }
    }

    fn describe(&self, url: &str, why: &str) -> String {
        let effect = match self.loader.load().downloads.get(url) {
            Some(Some(_)) => "its last good copy stays",
            _ if self.purpose_of(url) == UrlPurpose::Credentials => {
                "the policy runs without it, and its callers count as anonymous"
            }
            _ => "the policy runs without it",
        };
        format!("can't use {}, so {effect}: {why}", download::shown(url))
    }

    fn purpose_of(&self, url: &str) -> UrlPurpose {
        match self.loader.load().own_url() == Some(url) {
            true => UrlPurpose::Policy,
            false => self.policy.load().purpose_of(url),
        }
    }
}
