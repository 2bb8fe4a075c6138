//! A page's *parts*: its images, styles, scripts and fonts.
//!
//! Any client can say that it asks for a part. Only the app's response shows whether a route serves
//! parts, so [`PartRoutes`] learns that from the responses.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::Request;
use super::routing::is_id;
use crate::Subject;
use crate::hashes::Hashes;

const ENDINGS: &[&str] = &[
    "css",
    "js",
    "mjs",
    "map",
    "wasm",
    "png",
    "jpg",
    "jpeg",
    "gif",
    "svg",
    "webp",
    "avif",
    "ico",
    "bmp",
    "woff",
    "woff2",
    "ttf",
    "otf",
    "eot",
    "mp3",
    "mp4",
    "webm",
    "ogg",
    "m4s",
    "ts",
    "vtt",
    "webmanifest",
];
/// Servers often don't know the media types of these.
const UNTYPED_ENDINGS: &[&str] = &["woff", "woff2", "ttf", "otf", "eot", "webp", "avif"];
const MEDIA_TYPES: &[&str] = &[
    "image/",
    "font/",
    "audio/",
    "video/",
    "text/css",
    "text/vtt",
    "text/javascript",
    "application/javascript",
    "application/x-javascript",
    "application/font",
    "application/x-font",
    "application/wasm",
    "application/manifest",
];
const DESTINATIONS: &[&str] =
    &["image", "style", "script", "font", "worker", "manifest", "audio", "video", "track"];

/// Whether a file's name with this `ending` is a part's.
pub(crate) fn is_ending_of_a_part(ending: &str) -> bool {
    is_among(ending.as_bytes(), ENDINGS)
}

/// A request that says that it is for a part.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Part {
    /// A hash of its folder and its ending, or of its whole path without ids.
    route: u64,
    has_ending: bool,
    may_be_untyped: bool,
    /// Whether it counts as a part, before the app has answered.
    pub(crate) is_believed: bool,
}

impl Part {
    /// `credentials` are the headers that name a caller. A page's element can't send those.
    #[inline]
    pub(crate) fn claimed_by<'a>(
        request: &impl Request,
        mut credentials: impl Iterator<Item = &'a str>,
        address: &Subject,
        routes: &PartRoutes,
    ) -> Option<Self> {
        if !matches!(request.method(), "GET" | "HEAD") {
            return None;
        }
        let path = request.inner_path();
        let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
        let has_ending = is_ending_of_a_part(ending);
        if !says_so(request, has_ending) {
            return None;
        }
        let is_bearer = |value: &[u8]| !value.starts_with(b"Basic ");
        if request.header("authorization").is_some_and(|value| is_bearer(&value))
            || request.header("x-api-key").is_some()
            || credentials.any(|name| name != "authorization" && request.header(name).is_some())
        {
            return None;
        }
        let route = route_of(path, if has_ending { ending } else { "" });
        let is_plausible = has_ending && !routes.doubted.contains(hash_of(address));
        Some(Self {
            route,
            has_ending,
            may_be_untyped: is_among(ending.as_bytes(), UNTYPED_ENDINGS),
            is_believed: is_plausible || routes.serving.contains(route),
        })
    }

    fn is_served_as(self, content_type: &[u8]) -> bool {
        let is = |kind: &str| {
            let start = content_type.get(..kind.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(kind.as_bytes()))
        };
        let is_untyped =
            content_type.is_empty() || is("text/plain") || is("application/octet-stream");
        MEDIA_TYPES.iter().copied().any(is) || self.may_be_untyped && is_untyped
    }
}

/// Which of the app's routes serve parts, as far as this process has seen.
#[derive(Debug, Default)]
pub(crate) struct PartRoutes {
    serving: Hashes,
    /// The addresses for which a path such as `/a.png` has brought something else. For all others, such
    /// an ending is believed.
    doubted: Hashes,
}

impl PartRoutes {
    /// Takes in the app's response. Returns whether it is a part, if it shows that.
    pub(crate) fn learn(
        &self,
        part: Part,
        address: &Subject,
        status: u16,
        content_type: &[u8],
    ) -> Option<bool> {
        // An image may be missing, or be a redirect. Asking for a password is no part's answer.
        let shows_its_kind = (200..300).contains(&status) && status != 204 || status == 401;
        if status == 304 && part.has_ending {
            return Some(true);
        } else if !shows_its_kind {
            return None;
        }
        let is_part = status != 401 && part.is_served_as(content_type);
        if is_part {
            self.serving.insert(part.route);
        } else if part.has_ending {
            self.doubted.insert(hash_of(address));
        }
        Some(is_part)
    }
}

/// Browsers send `Sec-Fetch-Dest` only over HTTPS, and a log rarely has it.
#[inline]
fn says_so(request: &impl Request, has_ending: bool) -> bool {
    match request.header("sec-fetch-dest") {
        // A service worker that passes a request on loses its destination.
        Some(destination) if destination[..] == *b"empty" => has_ending,
        Some(destination) => is_among(&destination, DESTINATIONS),
        None if has_ending && !request.records("sec-fetch-dest") => true,
        None if has_ending && request.header("referer").is_some() => true,
        None => request.header("accept").is_some_and(|accepted| {
            accepted.starts_with(b"image/") || accepted.starts_with(b"text/css")
        }),
    }
}

fn route_of(path: &str, ending: &str) -> u64 {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let name = if ending.is_empty() { name } else { ending };
    let mut hasher = SipHasher13::new();
    for segment in folder.split('/').chain([name]) {
        hasher.write(if is_id(segment) { b"*" } else { segment.as_bytes() });
        hasher.write_u8(b'/');
    }
    hasher.finish()
}

fn hash_of(address: &Subject) -> u64 {
    SipHasher13::new().hash(address.as_str().as_bytes())
}

fn is_among(text: &[u8], known: &[&str]) -> bool {
    known.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text))
}
