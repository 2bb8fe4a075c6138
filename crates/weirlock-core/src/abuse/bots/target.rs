//! Classifying a request's path: an ordinary page, an asset, or something that scanners look for.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use crate::abuse::risk::Fingerprint;
use crate::request::part::is_ending_of_a_part;
use crate::request::routing::{is_id, is_prefix};

/// Files that browsers and certificate authorities ask for by themselves.
const ROUTINE: &[&str] = &[
    ".well-known",
    "robots.txt",
    "manifest.json",
    "browserconfig.xml",
    "apple-app-site-association",
];
/// Files and folders that no site means to serve, and that no page links to.
const SECRETS: &[&str] = &[
    ".git",
    ".svn",
    ".hg",
    ".aws",
    ".ssh",
    ".vscode",
    ".docker",
    ".kube",
    ".htpasswd",
    ".htaccess",
    ".ds_store",
    ".npmrc",
    ".netrc",
    ".bash_history",
    ".git-credentials",
    "id_rsa",
    "id_ed25519",
    "phpunit",
    "web.config",
];
const SECRET_STARTS: &[&str] = &[".env", "wp-config", "phpinfo"];
/// Admin paths of popular software. They are ordinary on a site that runs that software.
const FOREIGN_STARTS: &[&str] = &[
    "wp-login",
    "wp-admin",
    "xmlrpc",
    "wlwmanifest",
    "phpmyadmin",
    "adminer",
    "administrator",
    "admin.php",
    "cgi-bin",
    "actuator",
    "server-status",
    "boaform",
    "hnap1",
    "fckeditor",
];
/// Products whose pages only people use, each with the names of those pages.
const PRODUCTS: &[&[&str]] =
    &[&["wp-login", "wp-admin"], &["phpmyadmin"], &["administrator"], &["fckeditor"], &["phpinfo"]];
const SCRIPT_ENDINGS: &[&str] = &["php", "asp", "aspx", "jsp", "cgi"];
const DUMP_ENDINGS: &[&str] = &["sql", "bak", "old", "swp", "pem", "key"];

/// What a request is for, by its path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A page, or an API call.
    Ordinary,
    /// A file that a page loads, such as a stylesheet or an image.
    Asset,
    /// A path whose `..` goes above the site's root, which no link does.
    Traversal,
    /// A secret at the site's root, such as `/.env`. It is a probe whatever the status, as many
    /// apps answer 200 to any path.
    Secret,
    /// A path such as `/wp-login.php`, which is a probe if the app doesn't have it.
    Suspect,
}

impl Kind {
    /// The kind of a request with this method and path.
    pub fn of(method: &str, path: &str) -> Self {
        Target::new(method, path).kind
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Target {
    pub(super) kind: Kind,
    pub(super) ends_in_slash: bool,
    /// Whether it may name one of its endpoint's items, as `/packages/adminer` does.
    pub(super) may_be_an_item: bool,
    pub(super) is_script: bool,
    /// Its place in [`PRODUCTS`], if it is suspect.
    pub(super) product: Option<u8>,
    /// A hash of the first segment after prefixes such as `/api/v1`. Paths below it are one
    /// endpoint.
    pub(super) endpoint: u64,
    /// A hash of all the segments after those prefixes.
    pub(super) whole: u64,
}

impl Target {
    pub(super) fn new(method: &str, path: &str) -> Self {
        let split: SmallVec<[&str; 8]> = path.split('/').filter(|each| !each.is_empty()).collect();
        let segments = || split.iter().copied();
        let telling = || segments().skip_while(|segment| is_prefix(segment));
        let ending = segments().next_back().and_then(|last| last.rsplit_once('.'));
        let ending = ending.map_or("", |(_, ending)| ending);
        let is_routine = || segments().next().is_some_and(|first| is_among(first, ROUTINE));
        let is_script = is_among(ending, SCRIPT_ENDINGS);
        let is_secret = |segment| is_among(segment, SECRETS) || starts_as(segment, SECRET_STARTS);
        let is_asset = || is_ending_of_a_part(ending) || !is_script && is_routine();
        let kind = match telling().position(is_secret) {
            _ if path.contains("..") && leaves_the_root(segments()) => Kind::Traversal,
            Some(0) => Kind::Secret,
            Some(_) => Kind::Suspect,
            None if matches!(method, "GET" | "HEAD") && is_asset() => Kind::Asset,
            None if is_among(ending, DUMP_ENDINGS) => Kind::Suspect,
            None if segments().any(|s| starts_as(s, FOREIGN_STARTS)) => Kind::Suspect,
            None => Kind::Ordinary,
        };
        let mut hasher = SipHasher13::new();
        let mut endpoint = None;
        for (depth, segment) in telling().enumerate() {
            if depth == 1 {
                endpoint = Some(hasher.finish());
            }
            hasher.write(if is_id(segment) { b"" } else { segment.as_bytes() });
            hasher.write_u8(b'/');
        }
        Self {
            kind,
            ends_in_slash: path.ends_with('/'),
            may_be_an_item: !is_script && (endpoint.is_some() || kind == Kind::Ordinary),
            is_script,
            product: if kind == Kind::Suspect { product_of(path) } else { None },
            endpoint: endpoint.unwrap_or(hasher.finish()),
            whole: hasher.finish(),
        }
    }

    /// The fingerprint for `walk`, which counts each endpoint once.
    pub(super) fn as_walk(&self) -> Fingerprint {
        Fingerprint::new(self.endpoint)
    }

    /// The fingerprint for `probe`, which counts each path once.
    pub(super) fn as_probe(&self) -> Fingerprint {
        Fingerprint::new(self.whole >> 32)
    }

    /// The fingerprint for `miss`, which counts each endpoint or script once. So a page with many
    /// missing avatars is one miss.
    pub(super) fn as_miss(&self) -> Fingerprint {
        Fingerprint::new(if self.is_script { self.whole } else { self.endpoint } >> 16)
    }
}

/// Whether a suspect path is none of those that programs call in earnest, such as a health check.
pub(super) fn is_for_people(path: &str) -> bool {
    let names = ["actuator", "admin-ajax", "admin-post", "cgi-bin", "server-status", "xmlrpc"];
    let is_a_dump = path.rsplit_once('.').is_some_and(|(_, ending)| is_among(ending, DUMP_ENDINGS));
    !is_a_dump && !path.split('/').any(|segment| starts_as(segment, &names))
}

fn product_of(path: &str) -> Option<u8> {
    let is_named = |names: &&[&str]| path.split('/').any(|segment| starts_as(segment, names));
    PRODUCTS.iter().position(is_named).map(|place| place as u8)
}

fn leaves_the_root<'a>(mut segments: impl Iterator<Item = &'a str>) -> bool {
    let step = |depth: usize, segment| {
        if segment == ".." { depth.checked_sub(1) } else { Some(depth + 1) }
    };
    segments.try_fold(0, step).is_none()
}

fn is_among(text: &str, known: &[&str]) -> bool {
    known.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether `text` is one of the `names`, perhaps with an extension or a version. `wp-config.php`
/// matches `wp-config`, but the title `wp-config-explained` doesn't.
fn starts_as(text: &str, names: &[&str]) -> bool {
    names.iter().any(|name| match text.as_bytes().split_at_checked(name.len()) {
        Some((start, rest)) if start.eq_ignore_ascii_case(name.as_bytes()) => {
            !rest.strip_prefix(b"-").unwrap_or(rest).first().is_some_and(u8::is_ascii_alphabetic)
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(path: &str) -> Target {
        Target::new("GET", path)
    }

    #[test]
    fn ids_and_what_lies_below_make_one_endpoint() {
        let same = [
            ["/1", "/20456"],
            ["/1.html", "/2.html"],
            ["/3f2504e0-4f89-11d3-9a0c-0305e82c3301", "/d41d8cd98f00b204e9800998ecf8427e"],
            ["/red-wool-hat", "/SKU88123"],
            ["/Köln", "/東京"],
            ["/products/red-hat", "/products/kettle"],
            ["/api/v1/users/alice/avatar", "/api/v2/users/bob"],
        ];
        for [a, b] in same {
            assert_eq!(get(a).endpoint, get(b).endpoint, "{a} {b}");
        }
        for [a, b] in [["/a", "/b"], ["/api/v1/users", "/api/v1/orders"], ["/a1.php", "/a2.php"]] {
            assert_ne!(get(a).endpoint, get(b).endpoint, "{a} {b}");
        }
    }

    #[test]
    fn a_path_is_sorted_by_what_it_asks_for() {
        let kinds = [
            (Kind::Secret, &["/.env", "/api/.ENV.bak", "/.git/logo.png"][..]),
            (Kind::Traversal, &["/x/../../etc/passwd"]),
            (Kind::Asset, &["/a/b.CSS", "/favicon.ico", "/.well-known/acme-challenge/x"]),
            (Kind::Suspect, &["/blog/wp-login.php", "/phpMyAdmin-5.2/", "/dump.sql", "/x/.env"]),
            (
                Kind::Ordinary,
                &[
                    "/",
                    "/admin",
                    "/environment",
                    "/.github",
                    "/blog/wp-config-explained",
                    "/jobs/administrator-leeds",
                    "/.well-known/x.php",
                ],
            ),
        ];
        for (kind, paths) in kinds {
            paths.iter().for_each(|path| assert_eq!(get(path).kind, kind, "{path}"));
        }
        assert_eq!(Target::new("POST", "/login.css").kind, Kind::Ordinary);
    }
}
