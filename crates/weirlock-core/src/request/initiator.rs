//! Whether a request is a page load, an image, a script's call and so on. Any client can forge
//! this.

use super::Request;

/// What has made a request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Initiator {
    /// A browser, which will show the response as a page.
    Navigation,
    /// A link with the `download` attribute. The browser shows no response to it.
    Download,
    /// An element of a page, such as an image.
    Element,
    /// A page's script.
    Script,
    /// No browser, as far as its headers tell.
    #[default]
    Program,
}

impl Initiator {
    /// What has made `request`. Browsers send `Sec-Fetch-*` only over HTTPS.
    pub fn of(request: &impl Request) -> Self {
        let accept = request.header("accept").unwrap_or_default();
        let prefers = |kind: &str| {
            accept
                .get(..kind.len())
                .is_some_and(|first| first.eq_ignore_ascii_case(kind.as_bytes()))
        };
        let Some(mode) = request.header("sec-fetch-mode") else {
            return match () {
                () if prefers("text/html") => Self::Navigation,
                () if prefers("image/") || prefers("text/css") => Self::Element,
                () => Self::Program,
            };
        };
        let destination = request.header("sec-fetch-dest");
        match (&mode.to_ascii_lowercase()[..], destination.as_deref()) {
            // A service worker that passes a navigation on keeps only its `Accept`.
            (b"navigate" | b"same-origin", _) if prefers("text/html") => Self::Navigation,
            (b"navigate", Some(b"empty")) => Self::Download,
            (b"navigate", _) => Self::Navigation,
            // Node's `fetch` sends the mode alone.
            (_, None) => Self::Program,
            (b"no-cors", _) => Self::Element,
            (_, Some(b"empty")) => Self::Script,
            (_, Some(_)) => Self::Element,
        }
    }
}

/// Whether one of the site's own pages has made `request`, as a link, an element or a script's call.
pub fn is_from_own_page(request: &impl Request) -> bool {
    if let Some(site) = request.header("sec-fetch-site") {
        return matches!(&site[..], b"same-origin" | b"same-site");
    }
    // Over plain HTTP there is only `Referer`.
    let Some(referer) = request.header("referer") else { return false };
    let referer_host = referer.split(|&byte| byte == b'/').nth(2).unwrap_or_default();
    request.header("host").is_some_and(|host| host.eq_ignore_ascii_case(referer_host))
}
