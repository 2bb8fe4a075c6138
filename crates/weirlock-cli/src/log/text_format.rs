//! Text logs: the common and combined formats, HAProxy's, Envoy's, AWS load balancers' and
//! uvicorn's. A line may have other text before or after the format's own fields.

use std::borrow::Cow;
use std::net::IpAddr;

use weirlock_core::Peer;
use weirlock_core::time::Millis;

use super::entry::{Entry, Unreadable, split_request};
use super::quoting::quoted;
use super::time::{find_time, parse_time};

const UNKNOWN: Unreadable =
    "it is neither JSON nor in the common or combined format, nor another that replay knows";
const NO_TIME: Unreadable = "it has no time. For uvicorn, give --log-config a file in which the \
    access formatter's fmt starts with %(asctime)s. For gunicorn, do so with --log-config-json";

pub(super) fn parse(line: &str) -> Result<Entry, Unreadable> {
    let head = line.split_once(" - \"").map(|(head, _)| head);
    if let Some(head) = head.filter(|head| uvicorns_client(head).is_some()) {
        return uvicorn(head, &line[head.len()..]);
    }
    let mut brackets = line.match_indices('[').filter_map(|(at, _)| {
        let (stamp, rest) = line[at + 1..]
            .split_at_checked(line[at + 1..].bytes().take(40).position(|b| b == b']')?)?;
        Some((&line[..at], parse_time(stamp)?, &rest[1..]))
    });
    let Some((before, time, rest)) = brackets.next() else { return load_balancer(line) };
    let last = before.split_ascii_whitespace().next_back().unwrap_or_default();
    match rest.trim_start().starts_with('"') {
        false if rest.contains("\" [Client ") => proxy_manager(time, rest),
        false if is_address(without_port(last)) => haproxy(last, time, rest),
        true if !before.contains(" - ") && has_envoys_flags(rest) => envoy(time, rest),
        _ => common(before, time, rest),
    }
}

fn is_address(word: &str) -> bool {
    Peer::parse(word) != Peer::Unknown || word.starts_with("unix:")
}

/// `ADDRESS - USER [10/Oct/2026:13:55:36 +0000] "GET / HTTP/1.1" STATUS SIZE "REFERER" "AGENT"`
fn common(before: &str, time: Millis, mut rest: &str) -> Result<Entry, Unreadable> {
    // A prefix may hold the server's own address, and a user's name may hold spaces.
    let words = before.split([' ', '\t', ',', '"']).filter(|word| !word.is_empty());
    let mut words = words.rev().skip(2).skip_while(|word| !is_address(word));
    let address = words.next().ok_or("it has no client address")?;

    let line = rest;
    let request = request_line(&mut rest).ok_or("it has no request")?;
    let status = rest.split_ascii_whitespace().next().unwrap_or_default();
    let mut entry = Entry::new(time, address, split_request(&request)?, status)?;
    // Other quoted fields have names, as `time="0.1"` does, or follow a number.
    let mut next = || {
        rest.split_once('"').filter(|(gap, _)| gap.ends_with(' ')).and_then(|_| quoted(&mut rest))
    };
    let referer = next();
    let agent = next();
    let extra = next();
    // Traefik's format ends in a time, and has dashes for the headers that it drops.
    let is_dropped = |agent: &Cow<'_, str>| agent == "-" && line.ends_with("ms");
    if let Some((referer, agent)) = referer.zip(agent).filter(|(_, agent)| !is_dropped(agent)) {
        entry.record("user-agent", &agent);
        entry.record("referer", &referer);
    }
    // nginx's usual format ends in `X-Forwarded-For`, and some formats begin with it.
    let is_hop = |word: &&str| word.parse::<IpAddr>().is_ok();
    let mut leading: Vec<_> = words.take_while(is_hop).collect();
    leading.reverse();
    match extra.filter(|chain| chain.rsplit([',', ' ']).next().as_ref().is_some_and(is_hop)) {
        Some(chain) => entry.record("x-forwarded-for", &chain),
        None if leading.is_empty() => {}
        None => entry.record("x-forwarded-for", &leading.join(", ")),
    }
    Ok(entry)
}

/// Takes the quoted request. Traefik doesn't escape a quote in its target.
fn request_line<'a>(rest: &mut &'a str) -> Option<Cow<'a, str>> {
    let whole = rest.split_once('"')?.1;
    let request = quoted(rest)?;
    let is_cut = !rest.starts_with(' ')
        || !request.contains(" HTTP/") && !rest[1..].starts_with(char::is_numeric);
    if !is_cut {
        return Some(request);
    }
    let Some(version) = whole.find(" HTTP/") else { return Some(request) };
    let end = version + whole[version..].find('"')?;
    *rest = &whole[end + 1..];
    Some(whole[..end].into())
}

/// Nginx Proxy Manager's: `[TIME] … STATUS - METHOD SCHEME HOST "TARGET" [Client ADDRESS] … "AGENT"
/// "REFERER"`.
fn proxy_manager(time: Millis, mut rest: &str) -> Result<Entry, Unreadable> {
    let words: Vec<_> = rest.split('"').next().unwrap_or_default().split_whitespace().collect();
    let [.., status, _, method, _, host] = words[..] else { return Err(UNKNOWN) };
    let target = quoted(&mut rest).ok_or("it has no request")?;
    let address = rest.strip_prefix(" [Client ").and_then(|client| client.split_once(']'));
    let mut entry = Entry::new(time, address.unwrap_or_default().0, (method, &target), status)?;
    entry.record("host", host);
    for name in ["user-agent", "referer"] {
        if let Some(value) = quoted(&mut rest) {
            entry.record(name, &value);
        }
    }
    Ok(entry)
}

/// `ADDRESS:PORT [TIME] FRONTEND BACKEND TIMERS STATUS … "GET / HTTP/1.1"`
fn haproxy(client: &str, time: Millis, rest: &str) -> Result<Entry, Unreadable> {
    let status = rest.split_ascii_whitespace().nth(3).unwrap_or_default();
    // HAProxy truncates a long request, so the closing quote may be missing.
    let request =
        rest.split('"').nth(1).ok_or("it has no request: HAProxy needs \"option httplog\"")?;
    Entry::new(time, without_port(client), split_request(request)?, status)
}

/// Where other formats have a size after the status, Envoy has flags and then more fields.
fn has_envoys_flags(mut rest: &str) -> bool {
    let mut fields = quoted(&mut rest).map_or("", |_| rest).split_ascii_whitespace().skip(1);
    fields.next().is_some_and(|flags| !flags.starts_with(|c: char| c.is_ascii_digit() || c == '"'))
        && fields.next().is_some_and(|next| !next.starts_with('"'))
}

/// `[TIME] "GET / HTTP/1.1" STATUS FLAGS … "FORWARDED" "AGENT" "ID" "HOST" "UPSTREAM"`. Istio adds
/// a quoted field before those, and the peer's address after them.
fn envoy(time: Millis, mut rest: &str) -> Result<Entry, Unreadable> {
    let request = quoted(&mut rest).ok_or("it has no request")?;
    let status = rest.split_ascii_whitespace().next().unwrap_or_default();
    let mut fields: Vec<_> = std::iter::from_fn(|| quoted(&mut rest)).take(6).collect();
    fields.drain(..fields.len().saturating_sub(5));
    let chain = fields.first().map_or("", |chain| chain);
    let peer = rest.split_ascii_whitespace().nth(3).filter(|peer| is_address(peer));
    let address = peer.or(chain.rsplit([',', ' ']).next().filter(|last| is_address(last)));
    let address = address.ok_or("it has no client address: set Envoy's use_remote_address")?;
    let mut entry = Entry::new(time, address, split_request(&request)?, status)?;
    for (name, index) in [("x-forwarded-for", 0), ("user-agent", 1), ("host", 3)] {
        if let Some(value) = fields.get(index) {
            entry.record(name, value);
        }
    }
    Ok(entry)
}

/// AWS's: `TYPE TIME NAME ADDRESS:PORT TARGET`, three durations, `STATUS … "GET URL HTTP/1.1" "AGENT"`.
/// A classic load balancer has no type.
fn load_balancer(mut line: &str) -> Result<Entry, Unreadable> {
    let words: Vec<_> = line.split_ascii_whitespace().take(9).collect();
    let start = words.iter().take(2).position(|word| word.ends_with('Z')).ok_or(UNKNOWN)?;
    let [time, _, client, _, _, _, _, status, ..] = words[start..] else { return Err(UNKNOWN) };
    let (time, request) = parse_time(time).zip(quoted(&mut line)).ok_or(UNKNOWN)?;
    let mut entry = Entry::new(time, without_port(client), split_request(&request)?, status)?;
    if let Some(agent) = quoted(&mut line) {
        entry.record("user-agent", &agent);
    }
    Ok(entry)
}

/// `TIME … ADDRESS:PORT - "GET / HTTP/1.1" STATUS`, where the time is the user's own addition.
fn uvicorn(head: &str, mut rest: &str) -> Result<Entry, Unreadable> {
    let (client, request) = uvicorns_client(head).zip(quoted(&mut rest)).ok_or(UNKNOWN)?;
    let status = rest.split_ascii_whitespace().next().unwrap_or_default();
    Entry::new(find_time(head).ok_or(NO_TIME)?, client, split_request(&request)?, status)
}

fn uvicorns_client(head: &str) -> Option<&str> {
    if head.contains('"') {
        return None;
    }
    let word = head.split_ascii_whitespace().next_back()?;
    Some(without_port(word)).filter(|&address| address != word && is_address(address))
}

/// These servers write an IPv6 address and its port without brackets.
fn without_port(text: &str) -> &str {
    text.rsplit_once(':').map(|(host, _)| host).filter(|host| is_address(host)).unwrap_or(text)
}
