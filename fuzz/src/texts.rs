//! What people type.

use weirlock_core::abuse::entry::Entry;
use weirlock_core::abuse::manual::parse_block_list;
use weirlock_core::abuse::overrides::parse_list;
use weirlock_core::policy::File;
use weirlock_core::policy::ledger_url::LedgerUrl;
use weirlock_core::policy::store_url::StoreUrl;
use weirlock_core::time::{describe, parse_duration};
use weirlock_core::{Limits, Policy, Subject, Usage};

use crate::NOW;

/// A limit reads back as it prints, and a client that waits as long as it is told gets in.
pub fn limits(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let read = |text: &str| text.parse::<Limits>()?.resolve(None);
    for limit in read(&text).map_err(|mistake| mistake.within(&text)).unwrap_or_default() {
        assert_eq!(read(&limit.to_string()), Ok(vec![limit]));
        // The entries of a limit that slides are the store's to keep.
        if limit.capacity > 0 && !limit.algorithm.slides() {
            let full = limit.charge(limit.age(Usage::default(), NOW), NOW, limit.capacity);
            assert!(!limit.fits(full, NOW, 1));
            let later = NOW + limit.wait(full, NOW, 1).unwrap();
            assert!(limit.fits(limit.age(full, later), later, 1));
        }
    }
}

/// A duration is above zero, and reads back as it prints.
pub fn durations(input: &[u8]) {
    if let Ok(duration) = parse_duration(&String::from_utf8_lossy(input)) {
        assert!(duration > 0);
        assert_eq!(parse_duration(&format!("{duration}ms")), Ok(duration));
        assert!(parse_duration(&describe(duration)).is_ok());
    }
}

/// Whatever text a subject comes from, it is safe in a key and a log, and stores can read it back.
pub fn subjects(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut listed = parse_block_list(input, 64).unwrap_or_default();
    let _ = parse_list(input, |[subject, ..]| {
        listed.extend(Subject::parse(subject, 64));
        Ok(())
    });
    let made = [Subject::of(&text, 64), Subject::account(&text)];
    for subject in listed.into_iter().chain(made).chain(Subject::parse(&text, 64)) {
        let is_safe = |c: char| c.is_ascii_graphic() && !r#""'\{}*?[]<>"#.contains(c);
        assert!(subject.as_str().chars().all(is_safe), "{subject}");
        assert_eq!(Subject::parse(subject.as_str(), 128), Ok(subject));
    }
}

/// A policy is read or refused in words. What follows a NUL is each file that it names.
pub fn policies(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let policy = parts.next().unwrap_or_default();
    let named = parts.next().unwrap_or_default();
    match Policy::read(Some(&File::new("policy", policy)), &[], &|_| Ok(named.to_vec())) {
        Ok(policy) => assert!(policy.rules.iter().all(|rule| !rule.to_string().is_empty())),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}

/// Each user of the dashboard has a name that fits on a line of the log.
pub fn staff(input: &[u8]) {
    for member in weirlock_core::staff::parse(input).unwrap_or_default().values() {
        assert!(!member.name.is_empty() && !member.name.contains(char::is_control));
    }
}

/// An entry reads back as it is stored. A NUL parts its key from its value.
pub fn entries(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (key, value) = text.split_once('\0').unwrap_or_default();
    if let Some(entry) = Entry::decode(key, value) {
        let (key, value) = entry.encode();
        assert_eq!(Entry::decode(&key, &value), Some(entry));
    }
}

/// No message about a store or a ledger shows its password, whatever follows that in the URL.
pub fn urls(input: &[u8]) {
    const PASSWORD: &str = "hunter2";
    let rest = String::from_utf8_lossy(input).replace("hunter", "");
    let store = format!("redis://ann:{PASSWORD}@{rest}").parse::<StoreUrl>();
    let ledger = format!("postgres://ann:{PASSWORD}@{rest}").parse::<LedgerUrl>();
    let shown = [store.map(|url| url.to_string()), ledger.map(|url| url.to_string())];
    for text in shown.map(|each| each.unwrap_or_else(|mistake| mistake.message)) {
        assert!(!text.contains(PASSWORD), "{text}");
    }
}
