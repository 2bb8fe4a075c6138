//! Reading policy files.

use weirlock_core::policy::{File, Setting, Value};
use weirlock_core::{Mode, Policy};

const POLICY: &str = r#"
store = "redis://cache:6379"
name = "shop"
limit = { anonymous = "300/minute", pro = "6000/minute" }
exempt = ["/health", "/static/**"]

[[rule]]
name = "search"
match = "GET /search"
limit = "10/minute"
algorithm = "sliding-log"

[ban]
base = "2m"
"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Policy, String> {
    let file = File::new("weirlock.toml", bytes.as_ref());
    Policy::read(Some(&file), &[], &|_| Err("no file".into())).map_err(|error| error.to_string())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("{:?}", read(POLICY).unwrap());
    let utf16 = format!("\u{feff}{POLICY}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shouted = POLICY
        .replace("limit", "LIMIT")
        .replace("[ban]", "[Ban]")
        .replace("GET", "get")
        .replace("anonymous", "Anonymous")
        .replace("sliding-log", "Sliding_Log");
    let variants: [Vec<u8>; 4] = [
        format!("\u{feff}{POLICY}").into(),
        POLICY.replace('\n', "  \r\n\r\n").into(),
        utf16,
        shouted.into(),
    ];
    for variant in variants {
        assert_eq!(format!("{:?}", read(variant).unwrap()), clean);
    }
}

#[test]
fn an_error_points_at_the_word_and_suggests_the_fix() {
    let error = read(POLICY.replace("10/minute", "10/minuet")).unwrap_err();
    let expected = r#"rule "search": unknown unit "minuet" (did you mean "minute"?)
  --> weirlock.toml:10:13
   |
10 | limit = "10/minuet"
   |             ^^^^^^"#;
    assert_eq!(error, expected);
}

#[test]
fn a_policy_that_cannot_work_says_why() {
    for (text, message) in [
        ("exemt = []", r#"unknown key "exemt" (did you mean "exempt"?)"#),
        ("[[rule]]\nlimt = '1/s'", r#"rule 1: unknown key "limt" (did you mean "limit"?)"#),
        ("[[rule]]\nexempt = []", "belongs at the top of the policy"),
        ("algorithm = 'sliding-log'", "belongs in a rule"),
        ("limit = 100", r#"expected a limit like "10/minute""#),
        ("limit = { pro = '1/s' }", r#"add a "default" or an "anonymous" tier"#),
        ("limit = '1/s'\nLimit = '2/s'", "set twice"),
        ("limit = '1/s", "not TOML"),
        ("mode = 'shadwo'", r#"did you mean "shadow"?"#),
        ("store = 'reddis://x'", r#"did you mean "redis"?"#),
        ("store_timeout = 100", "a duration with its unit"),
        ("name = 'a{b}'", "ASCII letters"),
        ("deny = ['10.0.0.0/33']", "not an address or a range"),
        ("trusted_proxies = ['0.0.0.0/0']", "lets clients choose"),
        ("forwarded_header = 'x-real-ip'", "trusted_proxies"),
        ("ipv6_prefix = 200", "from 16 to 128"),
        ("table_size = '1KB'", "4MB"),
        ("[[rule]]\nmatch = '/a'", r#"rule "match /a": give it a "limit""#),
        ("[[rule]]\nlimit = '1/s'", r#"give it a "name""#),
        ("[[rule]]\nname = 'a'\nlimit = '1/s'\nmatch = []", "matches nothing"),
        ("limit = '1/s'\n[[rule]]\nname = 'site'\nlimit = '1/s'", "another rule has this name"),
        ("[[rule]]\nname = 'a'\nlimit = '1/s'\ncost = -1", "a whole number from 0"),
        ("[ban]\nafter = '100/minute'", "would never ban anyone"),
        ("[ban]\nmax = '1s'", "shorter than"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(message) && error.contains("weirlock.toml:"), "{text}\n{error}");
    }
}

#[test]
fn an_error_never_shows_a_password() {
    for text in [
        "store = 'redis://:hunter2@host:port'",
        "store = 'redis://:hunter2@host",
        "stor = 'redis://host?password=hunter2'",
        "store = 'app:hunter2@host'",
        "store = 'host:6379,password=hunter2'",
        "store = 'redis+unix:///:hunter2@/run/redis.sock'",
        "Password = 'hunter2'",
        "secret = 'hunter2'",
        "store = 'redis://app@host?pass=hunter2'",
        "redis_passwd = 'hunter2'",
        "secret: 'hunter2'",
        "secret 'hunter2='",
        "secret = [\n['hunter2'],\n]",
        "secret = [\n'hunter2-0123456789'\n'hunter2-9876543210=',\n]",
        "secret = [\n'hunter2-0123456789',\n\n'hunter2',\n]",
        "secret = '''\nhunter2==\n'''",
        "challenge = { provider = 'turnstile', secret_key = 'hunter2' }",
    ] {
        let error = read(text).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_error_shows_a_line_that_only_mentions_a_password() {
    for line in ["exempt = 'POTS /reset-password'", "limit = '5/minut' # password resets"] {
        assert!(read(format!("secret = 'sixteen characters'\n{line}")).unwrap_err().contains(line));
    }
}

#[test]
fn later_layers_beat_earlier_ones() {
    let layer =
        |key: &str, value: &str| Setting::from(Value::Table(vec![(key.into(), value.into())]));
    let file = File::new("weirlock.toml", POLICY.as_bytes());
    let layers = [layer("store", "local://"), layer("mode", "shadow"), layer("store", "memory://")];
    let policy = Policy::read(Some(&file), &layers, &|_| unreachable!()).unwrap();
    assert_eq!(policy.storage.url.to_string(), "memory://");
    assert_eq!((policy.mode, policy.storage.name()), (Mode::Shadow, "shop"));
}

#[test]
fn a_later_version_is_named_before_any_of_its_keys() {
    assert!(read(format!("version = 1{POLICY}")).is_ok());
    assert!(read("novelty = true\nversion = 2").unwrap_err().contains("upgrade Weirlock"));
    assert!(read("version = '1.0'").unwrap_err().contains("which is 1"));
}

#[test]
fn a_rule_without_a_name_keeps_its_counts_however_its_method_is_typed() {
    for route in ["GET /Search", " get   /Search "] {
        let policy = read(format!("[[rule]]\nmatch = '{route}'\nlimit = '1/day'")).unwrap();
        assert_eq!(policy.rules[0].name(), "match GET /Search");
    }
}
