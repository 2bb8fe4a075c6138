//! Classifying a client by its `User-Agent`, and checking that its address and headers agree.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use regex::{RegexSet, RegexSetBuilder};

use super::browser::{Browser, is_automated};
use super::category::Category;
use super::lists::built_in_category;
use super::{Crawler, Site};
use crate::Request;
use crate::abuse::risk::Signal;

/// Browsers stay well below this, even inside apps.
const MAX_AGENT_LENGTH: usize = 1024;
const MAX_SET_SIZE: usize = 64 << 20;
const REMEMBERED: usize = 1024;

/// What a request's headers show about its client.
#[derive(Debug, Default)]
pub(super) struct Claim {
    pub(super) signal: Option<Signal>,
    pub(super) category: Option<Category>,
    /// The index of the crawler, if the request's address proves the claim.
    pub(super) crawler: Option<u8>,
    /// The index of the crawler that it claims to be, if DNS has yet to say.
    pub(super) unverified: Option<u8>,
}

/// What a `User-Agent` says by itself.
#[derive(Debug, Clone, Copy, Default)]
struct Reading {
    /// An index into [`Category::NAMES`], from 1.
    category: u8,
    /// An index into the crawlers, from 1.
    crawler: u8,
    /// An index into [`Browser::ALL`], from 1, or [`JUNK`].
    browser: u8,
}

const JUNK: u8 = u8::MAX;

/// The known bots.
#[derive(Debug)]
pub(crate) struct Agents {
    /// The policy's own patterns, which beat the built-in list.
    patterns: RegexSet,
    categories: Vec<Category>,
    crawlers: Vec<Crawler>,
    /// A cache, as most requests repeat a few agents. Each word holds 40 bits of an agent's hash,
    /// and its `Reading`.
    remembered: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl Agents {
    pub(crate) fn new(
        patterns: Vec<(String, Category)>,
        crawlers: Vec<Crawler>,
    ) -> Result<Self, regex::Error> {
        // The built-in list is indexed at its first use. Do that now, so that no request waits.
        built_in_category("");
        let (patterns, categories): (Vec<_>, _) = patterns.into_iter().unzip();
        let remembered = (0..REMEMBERED).map(|_| AtomicU64::new(0)).collect();
        let patterns = RegexSetBuilder::new(patterns).size_limit(MAX_SET_SIZE).build()?;
        Ok(Self { patterns, categories, crawlers, remembered, hasher: RandomState::new() })
    }

    pub(crate) fn takes_anyone_for_a_bot(&self) -> bool {
        self.patterns.is_match("")
    }

    pub(super) fn examine(
        &self,
        request: &impl Request,
        address: Option<IpAddr>,
        site: &Site,
    ) -> Claim {
        if !request.records("user-agent") {
            return Claim::default();
        }
        let reading = self.recall(&request.header("user-agent").unwrap_or_default());
        let crawler = reading.crawler.checked_sub(1);
        let is_genuine = crawler.and_then(|index| match address {
            Some(address) => self.crawler(index).has(address, site),
            None => Some(false),
        });
        let category =
            reading.category.checked_sub(1).map(|index| Category::NAMES[usize::from(index)].0);
        let browser = reading.browser.checked_sub(1).and_then(|i| Browser::ALL.get(usize::from(i)));
        let signal = match is_genuine {
            Some(true) => return Claim { signal: None, category, crawler, unverified: None },
            Some(false) => Some(Signal::Impostor),
            _ if category == Some(Category::Scanner) => Some(Signal::ScannerAgent),
            _ if category.is_some_and(|category| category != Category::Automation) => None,
            _ if reading.browser == JUNK => Some(Signal::JunkAgent),
            _ => browser.filter(|b| b.is_contradicted_by(request)).map(|_| Signal::Contradiction),
        };
        // An impostor isn't treated as the category that it claims.
        let category = if is_genuine.is_none() { category } else { None };
        let category = category.or_else(|| is_automated(request).then_some(Category::Automation));
        let unverified = if is_genuine.is_none() { crawler } else { None };
        Claim { signal, category, crawler: None, unverified }
    }

    pub(super) fn crawler(&self, index: u8) -> &Crawler {
        &self.crawlers[usize::from(index)]
    }

    fn recall(&self, agent: &[u8]) -> Reading {
        let hash = self.hasher.hash_one(agent);
        let word = &self.remembered[hash as usize % REMEMBERED];
        let known = word.load(Relaxed);
        if known >> 24 == hash >> 24 {
            let [category, crawler, browser, ..] = known.to_le_bytes();
            return Reading { category, crawler, browser };
        }
        let reading = self.read(agent);
        let packed = u32::from_le_bytes([reading.category, reading.crawler, reading.browser, 0]);
        word.store(hash >> 24 << 24 | u64::from(packed), Relaxed);
        reading
    }

    fn read(&self, agent: &[u8]) -> Reading {
        let text = String::from_utf8_lossy(&agent[..agent.len().min(MAX_AGENT_LENGTH)]);
        let lower = text.to_ascii_lowercase();
        let text = text.trim();
        let own = self.patterns.matches(text).iter().next().map(|index| self.categories[index]);
        let category = own.or_else(|| built_in_category(text));
        let browser = match Browser::claimed_by(text) {
            _ if agent.len() > MAX_AGENT_LENGTH || is_junk(lower.trim()) => JUNK,
            browser => browser.map_or(0, |browser| browser as u8 + 1),
        };
        let crawler = self.crawlers.iter().position(|crawler| lower.contains(&crawler.name));
        Reading {
            category: category.map_or(0, |category| category as u8 + 1),
            crawler: crawler.map_or(0, |index| index as u8 + 1),
            browser,
        }
    }
}

/// Whether the agent is empty, a bare or misspelt `Mozilla`, or an injection attack.
fn is_junk(agent: &str) -> bool {
    let (product, rest) = agent.split_once('/').unwrap_or((agent, ""));
    let is_fake_browser = match product {
        "mozilla" => !rest.contains(|c: char| c.is_ascii_alphabetic()),
        _ => product.len() < 10 && strsim::damerau_levenshtein(product, "mozilla") <= 2,
    };
    is_fake_browser
        || !agent.contains(char::is_alphabetic)
        || agent.contains(|c: char| c.is_ascii_control() && c != '\t')
        || ["${", "<script", "() {", "union select", "user-agent:"]
            .iter()
            .any(|s| agent.contains(s))
}
