"""The policy's keys, as typed keywords. `scripts/generate` writes this file."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from os import PathLike
from typing import Literal, Protocol, TypeAlias, TypedDict


class Secret(Protocol):
    """Such as pydantic's `SecretStr`."""

    def get_secret_value(self) -> "Text": ...


class Url(Protocol):
    """Such as pydantic's `RedisDsn`."""

    def unicode_string(self) -> str: ...


Address: TypeAlias = IPv4Address | IPv4Network | IPv6Address | IPv6Network
Text: TypeAlias = str | PathLike[str] | Address | Secret | Url


class TrustedProxiesSettings(TypedDict, total=False):
    file: Text | None
    """A file of addresses and ranges."""
    url: Text | None
    """The URL of a list of addresses and ranges, in place of a file."""
    list: Text | None
    """Which list to read from JSON that has several, such as "hooks"."""


class AllowSettings(TypedDict, total=False):
    file: Text | None
    """A file of addresses and ranges."""
    url: Text | None
    """The URL of a list of addresses and ranges, in place of a file."""
    list: Text | None
    """Which list to read from JSON that has several, such as "hooks"."""


class DenySettings(TypedDict, total=False):
    file: Text | None
    """A file of addresses and ranges."""
    url: Text | None
    """The URL of a list of addresses and ranges, in place of a file."""
    list: Text | None
    """Which list to read from JSON that has several, such as "hooks"."""


class RuleSettings(TypedDict, total=False):
    match: Text | Collection[Text] | None
    """The rule's routes, such as "GET /users/{id}/**". By default, every request."""
    name: Text | None
    """Counts are kept under this name. Required, unless there is exactly one match."""
    limit: str | Mapping[str, str] | None
    """One or more limits, such as "10/minute; 100/day", or a table of them by tier."""
    algorithm: Literal["token-bucket", "fixed-window", "sliding-log", "sliding-window"] | str | None
    """Used if a limit names none. By default, the limit's period chooses."""
    when: (
        Mapping[
            str,
            bool
            | Text
            | int
            | Collection[Text | int]
            | Mapping[str, bool | Text | int | Collection[Text | int]],
        ]
        | None
    )
    """Apply the rule only if all of these match, as in { query.format = "pdf" }."""
    unless: (
        Mapping[
            str,
            bool
            | Text
            | int
            | Collection[Text | int]
            | Mapping[str, bool | Text | int | Collection[Text | int]],
        ]
        | None
    )
    """Skip the rule if all of these match, as in { tier = "pro" }."""
    by: Text | Collection[Text] | None
    """What gets a count of its own, such as caller, ip, global, group.org or path.id."""
    meter: Text | None
    """Requests don't charge this rule. Your code charges it under this name."""
    on_exceed: Literal["throttle", "challenge"] | str | None
    """What a client over the limit gets: a plain 429 (throttle), or a challenge."""
    strikes: bool | None
    """Whether a client that ignores this rule's Retry-After earns strikes toward a ban."""
    shared: bool | None
    """Set this if many people share one count. The rule's refusals then earn no strikes."""
    cost: int | None
    """How much of the limit each request uses."""
    cost_header: Text | None
    """The response header or trailer that gives the true cost. Until then, cost is held."""
    refund_on: int | str | Collection[int | str] | None
    """Response statuses for which the charge is refunded, such as [422, "5xx"]."""
    status: int | None
    """The status of this rule's refusals: 402, 403, 429 or 503."""
    headers: bool | None
    """Whether responses get quota headers with this rule's figures."""
    overage: (
        int | Literal["unlimited"] | str | Mapping[str, int | Literal["unlimited"] | str] | None
    )
    """How far past its quota a customer may go, or a table of that by tier."""
    notify_at: int | Collection[int] | None
    """Raise an event when settled use reaches these percentages of the longest limit."""
    timezone: Text | None
    """The time zone of this rule's fixed windows. By default, the policy's timezone."""
    concurrent: (
        int | Literal["unlimited"] | str | Mapping[str, int | Literal["unlimited"] | str] | None
    )
    """How many requests a client may have running at once, or a table of that by tier."""
    max_wait: str | timedelta | None
    """How long a request may wait for its turn, rather than be refused."""
    messages: str | Mapping[str, str] | None
    """Limits on a WebSocket's messages, or a table of them by tier."""
    deny: bool | None
    """Answer 403 to every request that the rule applies to."""
    challenge: Literal["always"] | str | None
    """With "always", every request needs a pass, earned by solving a challenge."""
    mode: Literal["enforce", "shadow"] | str | None
    """With "shadow", this rule only reports refusals. By default, the policy's mode."""
    on_store_error: Literal["local", "allow", "deny"] | str | None
    """What this rule does while the store fails. By default, as the policy says."""
    prefetch: bool | None
    """Take this rule's quota from Redis in blocks. By default, as the policy says."""


class BanSettings(TypedDict, total=False):
    after: str | None
    """How many strikes within what time earn a ban, such as "10/minute"."""
    base: str | timedelta | None
    """The length of a client's first ban. Each further ban is twice as long."""
    max: str | timedelta | None
    """The longest that an automatic ban can last."""
    forget: str | timedelta | None
    """This long after a ban ends, the client's next ban counts as its first again."""


class WeightsSettings(TypedDict, total=False):
    junk_agent: int | None
    """Points for a missing or junk User-Agent."""
    scanner_agent: int | None
    """Points for a known scanner's User-Agent."""
    contradiction: int | None
    """Points for claiming to be a browser, with headers that the browser wouldn't send."""
    impostor: int | None
    """Points for using a listed crawler's name from outside its IP ranges."""
    walk: int | None
    """Points for each endpoint that is new to the client."""
    miss: int | None
    """Points for each missing endpoint that is asked for. A 400 or 403 counts half."""
    probe: int | None
    """Points for each new path that only a scanner would want, such as /.env."""
    login_failure: int | None
    """Points for each failed login, times the share of the client's logins that fail."""
    unanswered: int | None
    """Points for each request that is challenged for its score."""


class CategoriesSettings(TypedDict, total=False):
    scanner: Text | None
    search: Text | None
    ai_crawler: Text | None
    feed_reader: Text | None
    monitor: Text | None
    http_library: Text | None
    link_preview: Text | None
    seo: Text | None
    automation: Text | None


class PatternsSettings(TypedDict, total=False):
    scanner: Text | Collection[Text] | None
    search: Text | Collection[Text] | None
    ai_crawler: Text | Collection[Text] | None
    feed_reader: Text | Collection[Text] | None
    monitor: Text | Collection[Text] | None
    http_library: Text | Collection[Text] | None
    link_preview: Text | Collection[Text] | None
    seo: Text | Collection[Text] | None
    automation: Text | Collection[Text] | None


class CrawlersSettings(TypedDict, total=False):
    domains: Text | Collection[Text] | None
    """The domains in which the reverse DNS names of the crawler's addresses lie."""


class SignaturesSettings(TypedDict, total=False):
    hosts: Text | Collection[Text] | None
    """Your site's host names. A signature that was made for another host is ignored."""
    directories: Mapping[str, Text] | None
    """For each bot's name, the URL or the file of its public keys."""


class ListSettings(TypedDict, total=False):
    file: Text | None
    """The file that lists the addresses."""
    url: Text | None
    """The URL of the list, in place of a file."""
    list: Text | None
    """Which list to read from JSON that has several, such as "hooks"."""
    points: int | None
    """The risk that an address on the list has."""


class BotsSettings(TypedDict, total=False):
    tighten_at: int | bool | None
    """The risk score from which a client's limits are lowered, or false for never."""
    challenge_at: int | bool | None
    """The risk score from which a client is challenged, or false for never."""
    login: Text | Collection[Text] | None
    """The routes that check passwords, such as "POST /login"."""
    login_failure: int | str | Collection[int | str] | None
    """The response statuses that mean a failed login on the login routes."""
    login_surge: str | None
    """Above this rate of failed logins from all addresses, a login route needs a pass."""
    bad_credentials: str | None
    """How many wrong credentials an address may send before it is blocked."""
    score_callers: bool | None
    """Give verified callers a risk score too, not only anonymous clients."""
    weights: WeightsSettings | None
    """How many points each signal adds to the risk score. 0 turns a signal off."""
    categories: CategoriesSettings | None
    """How to treat each category of bot: "score", "allow", "challenge" or a limit."""
    patterns: PatternsSettings | None
    """For each category of bot, regular expressions that match its User-Agent."""
    agents_file: Text | Collection[Text] | None
    """Lists of bots, in the crawler-user-agents format or ai.robots.txt's robots.json."""
    crawlers: Mapping[str, Text | Collection[Text] | CrawlersSettings] | None
    """For each crawler's name, such as Googlebot, the files or URLs of its IP ranges."""
    resolver: Text | None
    """The DNS server that verifies crawlers with domains. By default, the system's."""
    signatures: SignaturesSettings | None
    """Verifies bots that sign their requests with Web Bot Auth."""
    traps: Text | Collection[Text] | None
    """Routes that no person visits. A request for one counts as a probe."""
    hosts: Text | Collection[Text] | None
    """Your site's names, such as "*.example.com". A request for another is challenged."""
    list: Sequence[ListSettings] | None
    """Lists of addresses, such as those of data centres, that add to a client's risk."""
    mode: Literal["enforce", "shadow"] | str | None
    """With "shadow", risk is only reported. By default, the policy's mode."""


class ChallengeSettings(TypedDict, total=False):
    difficulty: int | None
    """How hard the proof of work is: the PBKDF2 iterations in each try."""
    max_difficulty: int | None
    """The hardest that the proof of work can get. By default, 4 times difficulty."""
    pass_lifetime: str | timedelta | None
    """How long a pass lasts. A client earns a pass by solving a challenge."""
    passes: str | None
    """How many passes an address may earn. Further passes share the address's quota."""
    no_script_wait: str | timedelta | None
    """Lets a browser without JavaScript earn a pass by waiting this long."""
    cookie_domain: Text | None
    """Lets one pass cover this domain and its subdomains."""
    template: Text | None
    """The file of your own challenge page."""
    provider: (
        Literal["proof-of-work", "turnstile", "hcaptcha", "recaptcha", "recaptcha-v3"] | str | None
    )
    """The kind of challenge: proof of work, or the name of a CAPTCHA provider."""
    site_key: Text | None
    """Your public site key from the CAPTCHA provider, which the page shows."""
    secret_key: Text | None
    """Your secret key from the CAPTCHA provider, with which tokens are verified."""
    verify_url: Text | None
    """The URL at which CAPTCHA tokens are verified. By default, the provider's."""
    hostnames: Text | Collection[Text] | None
    """The sites on which a CAPTCHA may have been solved. By default, the request's Host."""
    timeout: str | timedelta | None
    """How long the CAPTCHA provider may take to answer."""


class OverloadSettings(TypedDict, total=False):
    tiers: Text | Collection[Text] | None
    """Tiers, the most important first. Other callers come next, anonymous clients last."""
    protect: Text | Collection[Text] | None
    """Routes that are never shed."""
    status: int | None
    """The HTTP status for a request that is shed: 429 or 503."""
    mode: Literal["enforce", "shadow"] | str | None
    """With "shadow", shedding is only reported. By default, the policy's mode."""


class LedgerSettings(TypedDict, total=False):
    url: Text | None
    """The database: postgres://… or sqlite:///PATH. By default, SQLite beside the table."""


class CountrySettings(TypedDict, total=False):
    header: Text | None
    """The header, such as CF-IPCountry. It counts only from a trusted proxy."""


class AsnSettings(TypedDict, total=False):
    header: Text | None
    """The header, such as CF-IPCountry. It counts only from a trusted proxy."""


class NetworksSettings(TypedDict, total=False):
    country: Text | CountrySettings | None
    """A file or URL in MaxMind's format, or the header in which a proxy gives the country."""
    asn: Text | AsnSettings | None
    """The same for the number of the network that owns the address."""


class PagesSettings(TypedDict, total=False):
    template: Text | None
    """The file of your own page for refusals."""
    texts: Mapping[str, Mapping[str, Text]] | None
    """For each language, such as "nl", texts that add to or replace built-in ones."""


class ApiKeysSettings(TypedDict, total=False):
    file: Text | None
    """Per line: a key's SHA-256 in hex, an id, and optionally a tier and billing anchor."""
    header: Text | None
    """The header that holds the API key."""


class JwtSettings(TypedDict, total=False):
    file: Text | None
    """A file with a JWK set, PEM public keys or an HMAC secret."""
    url: Text | None
    """The URL of the issuer's JWK set (its jwks_uri), in place of a file."""
    secret: Text | None
    """The HMAC secret, in place of a file."""
    algorithms: Text | Collection[Text] | None
    """The signing algorithms that a token may use, such as "RS256"."""
    issuer: Text | Collection[Text] | bool | None
    """The accepted values of the iss claim, or false if tokens have no issuer."""
    audience: Text | Collection[Text] | bool | None
    """The accepted values of the audience claim, or false if tokens have no audience."""
    audience_claim: Text | None
    """The claim that names the audience, such as client_id or azp."""
    id_claim: Text | None
    """The claim that holds the caller's id."""
    tier_claim: Text | None
    """The claim that holds the caller's tier."""
    billing_anchor_claim: Text | None
    """The claim that says when the caller's billing periods begin."""
    group_claims: Mapping[str, Text] | None
    """For each kind of group, the claim that names it, as in { org = "org_id" }."""
    header: Text | None
    """The header that holds the token."""


class ProxySettings(TypedDict, total=False):
    id_header: Text | None
    """The header in which a trusted proxy sends the caller's id."""
    tier_header: Text | None
    """The header in which a trusted proxy sends the caller's tier."""
    group_headers: Mapping[str, Text] | None
    """For each kind of group, the header that names it, as in { org = "X-Org" }."""


class CallersSettings(TypedDict, total=False):
    api_keys: ApiKeysSettings | None
    """Verifies API keys against a file."""
    jwt: JwtSettings | None
    """Verifies JSON Web Tokens."""
    proxy: ProxySettings | None
    """Takes the caller from the headers of a trusted proxy."""


class PolicySettings(TypedDict, total=False):
    version: int | None
    """The version of the policy format."""
    store: Text | None
    """Where counts and bans are kept: local://, memory:// or a Redis URL."""
    name: Text | None
    """The app's name. Apps with different names share no counts on one Redis or host."""
    limit: str | Mapping[str, str] | None
    """The site-wide limit. Short for a rule named "site" that matches every request."""
    exempt: Text | Collection[Text] | None
    """Routes that skip the policy's rules, bans and [bots], such as "/health"."""
    trusted_proxies: (
        Text | TrustedProxiesSettings | Collection[Text | TrustedProxiesSettings] | None
    )
    """Your proxies' addresses and ranges, "private" or "unix". They may name a client."""
    forwarded_header: Text | None
    """The header in which trusted proxies report the client's address."""
    ipv6_prefix: int | None
    """IPv6 addresses that share this many leading bits count as one client."""
    allow: Text | AllowSettings | Collection[Text | AllowSettings] | None
    """Addresses and ranges that are never limited, challenged or banned."""
    deny: Text | DenySettings | Collection[Text | DenySettings] | None
    """Addresses and ranges that always get 403, even if they are also in allow."""
    on_store_error: Literal["local", "allow", "deny"] | str | None
    """While the store fails: count on each host (local), allow all, or deny all."""
    prefetch: bool | None
    """Take a busy client's quota from Redis in blocks, to save a call on each request."""
    store_timeout: str | timedelta | None
    """The longest that a decision waits for the store."""
    table_size: Text | None
    """The size of the local table, which holds the counts: from 4MB to 64GB."""
    timezone: Text | None
    """The time zone in which fixed windows of whole days begin, such as Europe/Berlin."""
    mode: Literal["enforce", "shadow", "off"] | str | None
    """With "shadow", refusals are only reported. With "off", all pass, uncounted."""
    headers: (
        Literal["x-ratelimit", "ietf-draft-10", "ietf-draft-12"]
        | str
        | Collection[Literal["x-ratelimit", "ietf-draft-10", "ietf-draft-12"] | str]
        | None
    )
    """Which quota headers responses get: X-RateLimit-*, the IETF's RateLimit, or both."""
    secret: Text | Collection[Text] | None
    """Signs challenges and passes. In a list, the first signs and all are accepted."""
    rule: Sequence[RuleSettings] | None
    rules: Sequence[RuleSettings] | None
    """Limits for some routes. Every rule that matches a request applies to it."""
    ban: BanSettings | bool | None
    """Bans for clients that keep ignoring Retry-After."""
    bots: BotsSettings | bool | None
    """Gives anonymous clients a risk score. High risk lowers limits, then challenges."""
    challenge: ChallengeSettings | bool | None
    """What a challenged client must do to earn a pass: proof of work or a CAPTCHA."""
    overload: OverloadSettings | bool | None
    """Refuses (sheds) some requests, fairly, while the app can't keep up."""
    ledger: LedgerSettings | bool | None
    """Records what each customer has used, for invoices, and keeps their credits."""
    networks: NetworksSettings | None
    """Where rules get an address's country, and the number of the network that owns it."""
    pages: PagesSettings | None
    """Changes the pages that people see in a browser when they are refused."""
    callers: CallersSettings | None
    """Identifies callers by API key, JWT or a proxy's header, with no code of yours."""
