//! Lists of bots' user agents: the built-in one, and published ones.

use serde_json::Value;

use super::Category;
use crate::text::{Mistake, decode, field, json};

/// AI crawlers that `iscrawl` lacks, or puts in another category. In lower case.
const AI_CRAWLERS: &[&str] = &[
    "aihitbot",
    "amazon-kendra",
    "amazonbot",
    "applebot-extended",
    "bedrockbot",
    "claude-code",
    "crawl4ai",
    "diffbot",
    "duckassistbot",
    "google-cloudvertexbot",
    "google-gemini-cli",
    "iaskbot",
    "imagesiftbot",
    "laiondownloader",
    "meta-externalfetcher",
    "meta-webindexer",
    "omgili",
    "pangubot",
    "timpibot",
    "webzio-extended",
    "youbot",
];

/// Replaces `iscrawl`'s automation list, which includes the browsers that people use in editors.
const AUTOMATION: &[&str] = &[
    "agentcore-browser",
    "amazonbuyforme",
    "google-agent",
    "googleagent-mariner",
    "headless",
    "manus-user",
    "novaact",
    "phantomjs",
    "playwright",
    "puppeteer",
    "selenium",
];

/// Agents that `iscrawl` lacks, or takes for something else. In lower case.
const CORRECTIONS: [(&str, Category); 7] = [
    ("let's encrypt validation", Category::Monitor),
    ("wordpress/", Category::HttpLibrary),
    ("custom-asynchttpclient", Category::Scanner),
    ("l9explore", Category::Scanner),
    ("l9tcpid", Category::Scanner),
    ("libredtail", Category::Scanner),
    ("zgrab", Category::Scanner),
];

pub(super) fn built_in_category(agent: &str) -> Option<Category> {
    let agent = without_device(agent);
    let lower = agent.to_ascii_lowercase();
    if let Some(&(_, category)) = CORRECTIONS.iter().find(|(name, _)| lower.contains(name)) {
        return Some(category);
    }
    let is_in = |names: &[&str]| names.iter().any(|name| lower.contains(name));
    let listed = iscrawl::crawler_info(&agent)
        .and_then(|info| Category::tagged(info.tags.iter().map(|tag| &**tag)))
        .filter(|&category| category != Category::Automation);
    (is_in(AI_CRAWLERS).then_some(Category::AiCrawler).or(listed))
        .or(is_in(AUTOMATION).then_some(Category::Automation))
        .or(is_a_scanners(&lower).then_some(Category::Scanner))
}

/// Whether the agent is a single word that ends in "scanner", or is a URL. An app that scans bar codes
/// also names its platform.
fn is_a_scanners(agent: &str) -> bool {
    let product = agent.split('/').next().unwrap_or_default();
    !agent.contains(' ') && (product.ends_with("scanner") || ["http:", "https:"].contains(&product))
}

/// Lists of bots match some phones' models and build ids, so those are left out.
fn without_device(agent: &str) -> String {
    let device = agent.split_once('(').and_then(|(_, rest)| rest.split_once(") AppleWebKit/"));
    match device {
        Some((device, rest)) if device.contains("Android") => format!("AppleWebKit/{rest}"),
        _ => agent.into(),
    }
}

/// Reads ai.robots.txt's `robots.json`, or the crawler-user-agents format. Entries that are in no
/// known category are skipped.
pub(crate) fn parse_agent_list(bytes: &[u8]) -> Result<Vec<(String, Category)>, Mistake> {
    let entry = |entry: &Value| {
        let tags = field(entry, "tags")?.as_array()?.iter().filter_map(Value::as_str);
        Some((field(entry, "pattern")?.as_str()?.into(), Category::tagged(tags)?))
    };
    let patterns: Vec<_> = match json(&decode(bytes))? {
        Value::Array(entries) => entries.iter().filter_map(entry).collect(),
        Value::Object(robots) => (robots.iter())
            .filter(|(name, about)| !name.trim().is_empty() && field(about, "operator").is_some())
            .map(|(name, _)| (pattern_for(name.trim()), Category::AiCrawler))
            .collect(),
        _ => Vec::new(),
    };
    if patterns.is_empty() {
        return Err(Mistake::new(
            r#"expected a list of objects with a "pattern" and "tags", or ai.robots.txt's robots.json"#,
        ));
    }
    Ok(patterns)
}

/// The pattern that matches a robots.txt name as a whole word. A common word such as "Code" also
/// appears in browsers' and search engines' agents, so it matches only as the client's own name.
fn pattern_for(name: &str) -> String {
    let is_common_word = name.len() <= 8
        && name.chars().all(|c| c.is_ascii_alphabetic())
        && !name.to_ascii_lowercase().ends_with("bot");
    match regex::escape(name) {
        name if is_common_word => format!("(?i-u)(?:^|; ?){name}(?:$|[/;)])"),
        name => format!("(?i)(?:^|[^a-z0-9]){name}(?:$|[^a-z0-9])"),
    }
}
