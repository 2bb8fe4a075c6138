//! The last good policy, and making the next one from changed files and downloads.

use std::collections::HashMap;
use std::path::PathBuf;

use weirlock_core::Policy;
use weirlock_core::internal::PolicyErrorInternals;
use weirlock_core::policy::{PolicyError, UrlPurpose, check_url};

use super::answer::{Answer, Urgency};
use super::download::{self, Contents};
use super::inputs::{Inputs, Used, Version};
use super::needs::Needs;
use super::shared_answers::Question;
use crate::host::download_folder;
use crate::runtime::clock::system_time;

#[derive(Clone)]
pub(super) struct Loader {
    inputs: Inputs,
    /// The files as they were last read, whether or not that gave a good policy.
    pub(super) versions: Vec<Version>,
    /// The good policy's files, so that its downloads go on while a later edit is broken.
    files: HashMap<PathBuf, Contents>,
    /// The good policy's URLs, each with the copy that is in force.
    pub(super) downloads: HashMap<String, Option<Contents>>,
    /// Whether copies are kept across restarts.
    keeps_copies: bool,
}

impl Loader {
    /// The policy has the saved copies of its downloads, if it `keeps_copies`.
    pub(super) fn new(
        inputs: Inputs,
        is_isolated: bool,
        keeps_copies: impl Fn(&Policy) -> bool,
    ) -> Result<(Self, Policy), PolicyError> {
        let mut loader = Self {
            inputs,
            versions: Default::default(),
            files: Default::default(),
            downloads: Default::default(),
            keeps_copies: !is_isolated,
        };
        let needs = Needs::default();
        let mut policy = match loader.own_url().map(String::from) {
            Some(url) => loader.download_policy(&url)?,
            None => loader.read_files(&needs)?,
        };
        loader.inputs.fix_path();
        loader.keeps_copies = keeps_copies(&policy);
        // A download may name another URL.
        for _ in 0..2 {
            policy = loader.take_saved_downloads(&needs).unwrap_or(policy);
        }
        Ok((loader, policy))
    }

    /// Reads the policy at `url` or, if that fails, the last good copy of it.
    fn download_policy(&mut self, url: &str) -> Result<Policy, PolicyError> {
        let failed =
            |why: &str| PolicyError::new(format!("can't use {}: {why}", download::shown(url)));
        check_url(url).map_err(|mistake| failed(&mistake.message))?;
        let saved = self.folder().and_then(|folder| download::saved(&folder, url));
        let question = Question {
            url: url.into(),
            purpose: UrlPurpose::Policy,
            urgency: if saved.is_some() { Urgency::Start } else { Urgency::Need },
            now: system_time(),
            known: Answer::default(),
            folder: self.folder(),
        };
        let answer = question.answer();
        let mut read = |contents| self.try_downloads(&[(url.into(), contents)], &Needs::default());
        let latest = match answer.error {
            Some(why) => Err(failed(&why)),
            None => read(answer.body),
        };
        latest.or_else(|error| saved.and_then(|copy| read(copy).ok()).ok_or(error))
    }

    /// The URL of the policy itself, if it has one.
    pub(super) fn own_url(&self) -> Option<&str> {
        self.inputs.url()
    }

    pub(super) fn own_download(&self) -> Option<Contents> {
        self.downloads.get(self.own_url()?)?.clone()
    }

    /// Applies the copies that any worker of this host has saved. Returns the new policy, if it has
    /// changed.
    pub(super) fn take_saved_downloads(&mut self, needs: &Needs) -> Option<Policy> {
        let saved = |url: &String| Some((url.clone(), download::saved(&self.folder()?, url)?));
        self.take_downloads(self.downloads.keys().filter_map(saved).collect(), needs).0
    }

    /// Reads the policy from its files as they are now. It must meet these `needs`.
    pub(super) fn read_files(&mut self, needs: &Needs) -> Result<Policy, PolicyError> {
        let downloaded = |url: &str| self.downloads.get(url)?.clone();
        let (policy, Used { versions, files, urls }) =
            self.inputs.read(&HashMap::new(), &downloaded);
        let policy = policy.and_then(|policy| needs.check(&policy).map(|()| policy));
        // An editor may leave the file empty for a moment, and an empty policy would limit nobody.
        let own = if self.versions.is_empty() { None } else { self.inputs.path.as_ref() };
        self.versions = versions;
        if own.and_then(|path| files.get(path)).is_some_and(|contents| contents.is_empty()) {
            return Err(PolicyError::new("the file is empty"));
        } else if policy.is_ok() {
            self.keep_sources(files, urls);
        }
        policy
    }

    /// Applies each of the `fetched` downloads that is valid. Returns the new policy, if it has
    /// changed, and the error for each invalid download.
    pub(super) fn take_downloads(
        &mut self,
        mut fetched: Vec<(String, Contents)>,
        needs: &Needs,
    ) -> (Option<Policy>, HashMap<String, String>) {
        fetched.retain(|(url, new)| {
            self.downloads.get(url).is_some_and(|old| old.as_ref() != Some(new))
        });
        if fetched.len() > 1
            && let Ok(policy) = self.try_downloads(&fetched, needs)
        {
            return (Some(policy), HashMap::new());
        }
        let mut latest = None;
        let mut failures = HashMap::new();
        for one in fetched {
            match self.try_downloads(std::slice::from_ref(&one), needs) {
                Ok(policy) => latest = Some(policy),
                // Keep the first line. The others only show where the policy names the URL.
                Err(error) => {
                    drop(failures.insert(one.0, error.to_string().lines().take(1).collect()))
                }
            }
        }
        (latest, failures)
    }

    /// Where this host keeps its downloads.
    pub(super) fn folder(&self) -> Option<PathBuf> {
        self.keeps_copies.then(download_folder)?
    }

    fn try_downloads(
        &mut self,
        fetched: &[(String, Contents)],
        needs: &Needs,
    ) -> Result<Policy, PolicyError> {
        let mut downloads = self.downloads.clone();
        downloads.extend(fetched.iter().map(|(url, new)| (url.clone(), Some(new.clone()))));
        let (policy, used) = self.inputs.read(&self.files, &|url| downloads.get(url)?.clone());
        let policy = policy?;
        needs.check(&policy)?;
        self.downloads = downloads;
        // A policy from a URL may name files that weren't watched so far.
        let is_new = |file: &Version| !self.files.contains_key(&file.0);
        let new_files: Vec<_> = used.versions.into_iter().filter(is_new).collect();
        self.versions.extend(new_files);
        self.keep_sources(used.files, used.urls);
        if let Some(folder) = self.folder() {
            for (url, contents) in fetched {
                // The copy is needed only for a restart while the URL's server is down.
                let _ = download::save(&folder, url, contents);
            }
        }
        Ok(policy)
    }

    /// Keeps what a good policy was made from.
    fn keep_sources(&mut self, files: HashMap<PathBuf, Contents>, urls: Vec<String>) {
        let with_copy = |url: String| (url.clone(), self.downloads.get(&url).cloned().flatten());
        self.downloads = urls.into_iter().map(with_copy).collect();
        self.files = if self.downloads.is_empty() { HashMap::new() } else { files };
    }
}
