//! Every key of the policy, with its type, bounds, default and help text. The `read_*` modules use
//! this list, and the JSON Schema and Python's typed keywords are generated from it.

use super::key::Kind::{self, *};
use super::key::{Key, key};
use crate::abuse::bots::Category;
use crate::abuse::challenge::PROVIDERS;
use crate::abuse::risk::{MAX_SCORE, Signal};
use crate::{Algorithm, MAX_AMOUNT};

pub(super) const MAX_CONCURRENT: u64 = 10_000;
pub(super) const MAX_PERCENT: u64 = 10_000;
/// The server does one try for each challenge that it issues, so this bounds its own work too.
pub(super) const MAX_DIFFICULTY: u64 = 10_000;

const TEXTS: Kind = Many(&Text);
const ADDRESSES: Kind = Many(&Either(&[Text, Table(LIST)]));
const TIERS: Kind = Either(&[Limit, ByName(&Limit)]);
const MODES: Kind = Words(&["enforce", "shadow"]);
const ON_STORE_ERROR: Kind = Words(&["local", "allow", "deny"]);
const SLOTS: Kind = Either(&[Number(0, MAX_CONCURRENT), Words(&["unlimited"])]);
const OVERAGE: Kind = Either(&[Number(0, MAX_AMOUNT), Words(&["unlimited"])]);
const POINTS: Kind = Number(0, MAX_SCORE as u64);
const PROVIDER: Kind = Words(&[
    "proof-of-work",
    PROVIDERS[0].name,
    PROVIDERS[1].name,
    PROVIDERS[2].name,
    PROVIDERS[3].name,
]);
const WANTED: Kind = Either(&[Flag, Many(&Either(&[Text, Number(0, i64::MAX as u64)]))]);
const CONDITION: Kind = ByName(&Either(&[WANTED, ByName(&WANTED)]));
const THRESHOLD: Kind = Either(&[Number(1, MAX_AMOUNT), Off]);

#[rustfmt::skip]
pub(super) const POLICY: &[Key] = &[
    key("version", Number(1, 1)).or("1")
        .help("The version of the policy format."),
    key("store", Text).or("local://")
        .help("Where counts and bans are kept: local://, memory:// or a Redis URL."),
    key("name", Text).or("default")
        .help("The app's name. Apps with different names share no counts on one Redis or host."),
    key("limit", TIERS)
        .help(r#"The site-wide limit. Short for a rule named "site" that matches every request."#),
    key("exempt", TEXTS)
        .help(r#"Routes that skip the policy's rules, bans and [bots], such as "/health"."#),
    key("trusted_proxies", ADDRESSES)
        .help(r#"Your proxies' addresses and ranges, "private" or "unix". They may name a client."#),
    key("forwarded_header", Text).or("X-Forwarded-For")
        .help("The header in which trusted proxies report the client's address."),
    key("ipv6_prefix", Number(16, 128)).or("64")
        .help("IPv6 addresses that share this many leading bits count as one client."),
    key("allow", ADDRESSES)
        .help("Addresses and ranges that are never limited, challenged or banned."),
    key("deny", ADDRESSES)
        .help("Addresses and ranges that always get 403, even if they are also in allow."),
    key("on_store_error", ON_STORE_ERROR).or("local")
        .help("While the store fails: count on each host (local), allow all, or deny all."),
    key("prefetch", Flag).or("false")
        .help("Take a busy client's quota from Redis in blocks, to save a call on each request."),
    key("store_timeout", Duration).or("100ms")
        .help("The longest that a decision waits for the store."),
    key("table_size", Text).or("16MB")
        .help("The size of the local table, which holds the counts: from 4MB to 64GB."),
    key("timezone", Text)
        .help("The time zone in which fixed windows of whole days begin, such as Europe/Berlin."),
    key("mode", Words(&["enforce", "shadow", "off"])).or("enforce")
        .help(r#"With "shadow", refusals are only reported. With "off", all pass, uncounted."#),
    key("headers", Many(&Words(&["x-ratelimit", "ietf-draft-10", "ietf-draft-12"]))).or("x-ratelimit")
        .help("Which quota headers responses get: X-RateLimit-*, the IETF's RateLimit, or both."),
    key("secret", TEXTS)
        .help("Signs challenges and passes. In a list, the first signs and all are accepted."),
    key("rule", Tables(RULE))
        .help("Limits for some routes. Every rule that matches a request applies to it."),
    key("ban", Section(BAN))
        .help("Bans for clients that keep ignoring Retry-After."),
    key("bots", Section(BOTS))
        .help("Gives anonymous clients a risk score. High risk lowers limits, then challenges."),
    key("challenge", Section(CHALLENGE))
        .help("What a challenged client must do to earn a pass: proof of work or a CAPTCHA."),
    key("overload", Section(OVERLOAD))
        .help("Refuses (sheds) some requests, fairly, while the app can't keep up."),
    key("ledger", Section(LEDGER))
        .help("Records what each customer has used, for invoices, and keeps their credits."),
    key("networks", Table(NETWORKS))
        .help("Where rules get an address's country, and the number of the network that owns it."),
    key("pages", Table(PAGES))
        .help("Changes the pages that people see in a browser when they are refused."),
    key("callers", Table(CALLERS))
        .help("Identifies callers by API key, JWT or a proxy's header, with no code of yours."),
];

#[rustfmt::skip]
pub(super) const RULE: &[Key] = &[
    key("match", TEXTS)
        .help(r#"The rule's routes, such as "GET /users/{id}/**". By default, every request."#),
    key("name", Text)
        .help("Counts are kept under this name. Required, unless there is exactly one match."),
    key("limit", TIERS)
        .help(r#"One or more limits, such as "10/minute; 100/day", or a table of them by tier."#),
    key("algorithm", Words(&Algorithm::NAMES))
        .help("Used if a limit names none. By default, the limit's period chooses."),
    key("when", CONDITION)
        .help(r#"Apply the rule only if all of these match, as in { query.format = "pdf" }."#),
    key("unless", CONDITION)
        .help(r#"Skip the rule if all of these match, as in { tier = "pro" }."#),
    key("by", TEXTS).or("caller")
        .help("What gets a count of its own, such as caller, ip, global, group.org or path.id."),
    key("meter", Text)
        .help("Requests don't charge this rule. Your code charges it under this name."),
    key("on_exceed", Words(&["throttle", "challenge"])).or("throttle")
        .help("What a client over the limit gets: a plain 429 (throttle), or a challenge."),
    key("strikes", Flag).or("true")
        .help("Whether a client that ignores this rule's Retry-After earns strikes toward a ban."),
    key("shared", Flag).or("false")
        .help("Set this if many people share one count. The rule's refusals then earn no strikes."),
    key("cost", Number(0, MAX_AMOUNT)).or("1")
        .help("How much of the limit each request uses."),
    key("cost_header", Text)
        .help("The response header or trailer that gives the true cost. Until then, cost is held."),
    key("refund_on", Many(&Status))
        .help(r#"Response statuses for which the charge is refunded, such as [422, "5xx"]."#),
    key("status", Either(&[Number(402, 403), Number(429, 429), Number(503, 503)])).or("429")
        .help("The status of this rule's refusals: 402, 403, 429 or 503."),
    key("headers", Flag).or("true")
        .help("Whether responses get quota headers with this rule's figures."),
    key("overage", Either(&[OVERAGE, ByName(&OVERAGE)]))
        .help("How far past its quota a customer may go, or a table of that by tier."),
    key("notify_at", Many(&Number(1, MAX_PERCENT)))
        .help("Raise an event when settled use reaches these percentages of the longest limit."),
    key("timezone", Text)
        .help("The time zone of this rule's fixed windows. By default, the policy's timezone."),
    key("concurrent", Either(&[SLOTS, ByName(&SLOTS)]))
        .help("How many requests a client may have running at once, or a table of that by tier."),
    key("max_wait", Duration)
        .help("How long a request may wait for its turn, rather than be refused."),
    key("messages", TIERS)
        .help("Limits on a WebSocket's messages, or a table of them by tier."),
    key("deny", Flag).or("false")
        .help("Answer 403 to every request that the rule applies to."),
    key("challenge", Words(&["always"]))
        .help(r#"With "always", every request needs a pass, earned by solving a challenge."#),
    key("mode", MODES)
        .help(r#"With "shadow", this rule only reports refusals. By default, the policy's mode."#),
    key("on_store_error", ON_STORE_ERROR)
        .help("What this rule does while the store fails. By default, as the policy says."),
    key("prefetch", Flag)
        .help("Take this rule's quota from Redis in blocks. By default, as the policy says."),
];

#[rustfmt::skip]
pub(super) const BAN: &[Key] = &[
    key("after", Limit).or("10/minute")
        .help(r#"How many strikes within what time earn a ban, such as "10/minute"."#),
    key("base", Duration).or("1m")
        .help("The length of a client's first ban. Each further ban is twice as long."),
    key("max", Duration).or("1h")
        .help("The longest that an automatic ban can last."),
    key("forget", Duration).or("1d")
        .help("This long after a ban ends, the client's next ban counts as its first again."),
];

#[rustfmt::skip]
pub(super) const BOTS: &[Key] = &[
    key("tighten_at", THRESHOLD).or("30")
        .help("The risk score from which a client's limits are lowered, or false for never."),
    key("challenge_at", THRESHOLD).or("50")
        .help("The risk score from which a client is challenged, or false for never."),
    key("login", TEXTS)
        .help(r#"The routes that check passwords, such as "POST /login"."#),
    key("login_failure", Many(&Status)).or("[400, 401, 403]")
        .help("The response statuses that mean a failed login on the login routes."),
    key("login_surge", Limit)
        .help("Above this rate of failed logins from all addresses, a login route needs a pass."),
    key("bad_credentials", Limit).or("20/10minutes")
        .help("How many wrong credentials an address may send before it is blocked."),
    key("score_callers", Flag).or("false")
        .help("Give verified callers a risk score too, not only anonymous clients."),
    key("weights", Table(WEIGHTS))
        .help("How many points each signal adds to the risk score. 0 turns a signal off."),
    key("categories", Table(CATEGORIES))
        .help(r#"How to treat each category of bot: "score", "allow", "challenge" or a limit."#),
    key("patterns", Table(PATTERNS))
        .help("For each category of bot, regular expressions that match its User-Agent."),
    key("agents_file", TEXTS)
        .help("Lists of bots, in the crawler-user-agents format or ai.robots.txt's robots.json."),
    key("crawlers", ByName(&Either(&[TEXTS, Table(CRAWLER)])))
        .help("For each crawler's name, such as Googlebot, the files or URLs of its IP ranges."),
    key("resolver", Text)
        .help("The DNS server that verifies crawlers with domains. By default, the system's."),
    key("signatures", Table(SIGNATURES))
        .help("Verifies bots that sign their requests with Web Bot Auth."),
    key("traps", TEXTS)
        .help("Routes that no person visits. A request for one counts as a probe."),
    key("hosts", TEXTS)
        .help(r#"Your site's names, such as "*.example.com". A request for another is challenged."#),
    key("list", Tables(BOT_LIST))
        .help("Lists of addresses, such as those of data centres, that add to a client's risk."),
    key("mode", MODES)
        .help(r#"With "shadow", risk is only reported. By default, the policy's mode."#),
];

#[rustfmt::skip]
pub(super) const BOT_LIST: &[Key] = &[
    key("file", Text).help("The file that lists the addresses."),
    key("url", Text).help("The URL of the list, in place of a file."),
    key("list", Text).help(r#"Which list to read from JSON that has several, such as "hooks"."#),
    key("points", POINTS).help("The risk that an address on the list has."),
];

#[rustfmt::skip]
pub(super) const CRAWLER: &[Key] = &[
    key("domains", TEXTS).required()
        .help("The domains in which the reverse DNS names of the crawler's addresses lie."),
];

#[rustfmt::skip]
pub(super) const NETWORKS: &[Key] = &[
    key("country", Either(&[Text, Table(NETWORK_HEADER)]))
        .help("A file or URL in MaxMind's format, or the header in which a proxy gives the country."),
    key("asn", Either(&[Text, Table(NETWORK_HEADER)]))
        .help("The same for the number of the network that owns the address."),
];

#[rustfmt::skip]
pub(super) const NETWORK_HEADER: &[Key] = &[
    key("header", Text).help("The header, such as CF-IPCountry. It counts only from a trusted proxy."),
];

#[rustfmt::skip]
pub(super) const SIGNATURES: &[Key] = &[
    key("hosts", TEXTS)
        .help("Your site's host names. A signature that was made for another host is ignored."),
    key("directories", ByName(&Text))
        .help("For each bot's name, the URL or the file of its public keys."),
];

/// In the order of `Signal`. Harmless API clients also trigger `walk` and `unanswered`, so those
/// are off by default.
#[rustfmt::skip]
pub(super) const WEIGHTS: &[Key] = &[
    key(Signal::JunkAgent.as_str(), POINTS).or("20")
        .help("Points for a missing or junk User-Agent."),
    key(Signal::ScannerAgent.as_str(), POINTS).or("50")
        .help("Points for a known scanner's User-Agent."),
    key(Signal::Contradiction.as_str(), POINTS).or("15")
        .help("Points for claiming to be a browser, with headers that the browser wouldn't send."),
    key(Signal::Impostor.as_str(), POINTS).or("50")
        .help("Points for using a listed crawler's name from outside its IP ranges."),
    key(Signal::Walk.as_str(), POINTS).or("0")
        .help("Points for each endpoint that is new to the client."),
    key(Signal::Miss.as_str(), POINTS).or("4")
        .help("Points for each missing endpoint that is asked for. A 400 or 403 counts half."),
    key(Signal::Probe.as_str(), POINTS).or("60")
        .help("Points for each new path that only a scanner would want, such as /.env."),
    key(Signal::LoginFailure.as_str(), POINTS).or("10")
        .help("Points for each failed login, times the share of the client's logins that fail."),
    key(Signal::Unanswered.as_str(), POINTS).or("0")
        .help("Points for each request that is challenged for its score."),
];

#[rustfmt::skip]
pub(super) const CHALLENGE: &[Key] = &[
    key("difficulty", Number(1, MAX_DIFFICULTY)).or("100")
        .help("How hard the proof of work is: the PBKDF2 iterations in each try."),
    key("max_difficulty", Number(1, MAX_DIFFICULTY))
        .help("The hardest that the proof of work can get. By default, 4 times difficulty."),
    key("pass_lifetime", Duration).or("4h")
        .help("How long a pass lasts. A client earns a pass by solving a challenge."),
    key("passes", Limit).or("30/hour")
        .help("How many passes an address may earn. Further passes share the address's quota."),
    key("no_script_wait", Duration)
        .help("Lets a browser without JavaScript earn a pass by waiting this long."),
    key("cookie_domain", Text)
        .help("Lets one pass cover this domain and its subdomains."),
    key("template", Text)
        .help("The file of your own challenge page."),
    key("provider", PROVIDER).or("proof-of-work")
        .help("The kind of challenge: proof of work, or the name of a CAPTCHA provider."),
    key("site_key", Text)
        .help("Your public site key from the CAPTCHA provider, which the page shows."),
    key("secret_key", Text)
        .help("Your secret key from the CAPTCHA provider, with which tokens are verified."),
    key("verify_url", Text)
        .help("The URL at which CAPTCHA tokens are verified. By default, the provider's."),
    key("hostnames", TEXTS)
        .help("The sites on which a CAPTCHA may have been solved. By default, the request's Host."),
    key("timeout", Duration).or("3s")
        .help("How long the CAPTCHA provider may take to answer."),
];

#[rustfmt::skip]
pub(super) const OVERLOAD: &[Key] = &[
    key("tiers", TEXTS)
        .help("Tiers, the most important first. Other callers come next, anonymous clients last."),
    key("protect", TEXTS)
        .help("Routes that are never shed."),
    key("status", Either(&[Number(429, 429), Number(503, 503)])).or("429")
        .help("The HTTP status for a request that is shed: 429 or 503."),
    key("mode", MODES)
        .help(r#"With "shadow", shedding is only reported. By default, the policy's mode."#),
];

#[rustfmt::skip]
pub(super) const LEDGER: &[Key] = &[
    key("url", Text)
        .help("The database: postgres://… or sqlite:///PATH. By default, SQLite beside the table."),
];

#[rustfmt::skip]
pub(super) const PAGES: &[Key] = &[
    key("template", Text)
        .help("The file of your own page for refusals."),
    key("texts", ByName(&ByName(&Text)))
        .help(r#"For each language, such as "nl", texts that add to or replace built-in ones."#),
];

#[rustfmt::skip]
pub(super) const CALLERS: &[Key] = &[
    key("api_keys", Table(API_KEYS))
        .help("Verifies API keys against a file."),
    key("jwt", Table(JWT))
        .help("Verifies JSON Web Tokens."),
    key("proxy", Table(PROXY))
        .help("Takes the caller from the headers of a trusted proxy."),
];

#[rustfmt::skip]
pub(super) const API_KEYS: &[Key] = &[
    key("file", Text).required()
        .help("Per line: a key's SHA-256 in hex, an id, and optionally a tier and billing anchor."),
    key("header", Text).or("X-API-Key")
        .help("The header that holds the API key."),
];

#[rustfmt::skip]
pub(super) const JWT: &[Key] = &[
    key("file", Text)
        .help("A file with a JWK set, PEM public keys or an HMAC secret."),
    key("url", Text)
        .help("The URL of the issuer's JWK set (its jwks_uri), in place of a file."),
    key("secret", Text)
        .help("The HMAC secret, in place of a file."),
    key("algorithms", TEXTS).required()
        .help(r#"The signing algorithms that a token may use, such as "RS256"."#),
    key("issuer", Either(&[TEXTS, Off])).required()
        .help("The accepted values of the iss claim, or false if tokens have no issuer."),
    key("audience", Either(&[TEXTS, Off])).required()
        .help("The accepted values of the audience claim, or false if tokens have no audience."),
    key("audience_claim", Text).or("aud")
        .help("The claim that names the audience, such as client_id or azp."),
    key("id_claim", Text).or("sub")
        .help("The claim that holds the caller's id."),
    key("tier_claim", Text).or("tier")
        .help("The claim that holds the caller's tier."),
    key("billing_anchor_claim", Text)
        .help("The claim that says when the caller's billing periods begin."),
    key("group_claims", ByName(&Text))
        .help(r#"For each kind of group, the claim that names it, as in { org = "org_id" }."#),
    key("header", Text).or("Authorization")
        .help("The header that holds the token."),
];

#[rustfmt::skip]
pub(super) const PROXY: &[Key] = &[
    key("id_header", Text).required()
        .help("The header in which a trusted proxy sends the caller's id."),
    key("tier_header", Text)
        .help("The header in which a trusted proxy sends the caller's tier."),
    key("group_headers", ByName(&Text))
        .help(r#"For each kind of group, the header that names it, as in { org = "X-Org" }."#),
];

#[rustfmt::skip]
pub(super) const LIST: &[Key] = &[
    key("file", Text)
        .help("A file of addresses and ranges."),
    key("url", Text)
        .help("The URL of a list of addresses and ranges, in place of a file."),
    key("list", Text)
        .help(r#"Which list to read from JSON that has several, such as "hooks"."#),
];

pub(super) const CATEGORIES: &[Key] = &each_category(Text);
pub(super) const PATTERNS: &[Key] = &each_category(TEXTS);

const fn each_category(kind: Kind) -> [Key; Category::NAMES.len()] {
    let mut keys = [key("", kind); _];
    let mut index = 0;
    while index < Category::NAMES.len() {
        keys[index].name = Category::NAMES[index].1;
        index += 1;
    }
    keys
}
