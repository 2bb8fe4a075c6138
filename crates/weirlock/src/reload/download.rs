//! Fetching a URL that the policy names, and keeping its last good copy on disk.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{HeaderMap, Response};
use sha2::{Digest, Sha256};
use weirlock_table::system;

use crate::files;

/// The most for a download, or a file in its place.
pub(super) const MAX_FILE_MEGABYTES: usize = 16;

pub(super) type Contents = Arc<[u8]>;

/// Asks for `url` with these `headers`. It blocks for 30 seconds at most.
#[cfg(feature = "downloads")]
pub(super) fn fetch(
    url: &str,
    headers: HeaderMap,
    max_redirects: u32,
) -> Result<Response<Contents>, String> {
    let agent = crate::http_client::agent(url, std::time::Duration::from_secs(30), max_redirects);
    let request =
        headers.iter().fold(agent.get(url), |request, (name, value)| request.header(name, value));
    let (head, body) = request.call().map_err(|error| error.to_string())?.into_parts();
    // The bound is on what is unpacked.
    let body = match head.status.as_u16() {
        200 => files::read_all(body.into_reader(), MAX_FILE_MEGABYTES),
        _ => Ok(Vec::new()),
    };
    match body {
        Ok(body) => Ok(Response::from_parts(head, body.into())),
        Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => {
            Err(format!("it is too large: a download is {MAX_FILE_MEGABYTES} MB at most"))
        }
        Err(error) => Err(error.to_string()),
    }
}

#[cfg(not(feature = "downloads"))]
pub(super) fn fetch(_: &str, _: HeaderMap, _: u32) -> Result<Response<Contents>, String> {
    Err(r#"this build lacks the Cargo feature "downloads""#.into())
}

/// The URL as the log may show it: without a login or a query, which may hold a secret.
pub(super) fn shown(url: &str) -> String {
    let url: http::Uri = url.parse().unwrap_or_default();
    let scheme = url.scheme_str().unwrap_or_default();
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{scheme}://{}{port}{}", url.host().unwrap_or_default(), url.path())
}

pub(super) fn saved(folder: &Path, url: &str) -> Option<Contents> {
    let path = copy_of(folder, url);
    let contents = files::read(&path, MAX_FILE_MEGABYTES).ok()?;
    // The last release let others read its copies.
    let _ = File::open(path).and_then(|file| system::make_private(&file));
    Some(contents.into())
}

/// A copy may hold a secret, and other workers may be reading it.
pub(super) fn save(folder: &Path, url: &str, contents: &[u8]) -> std::io::Result<()> {
    files::replace_privately(&copy_of(folder, url), contents)
}

pub(super) fn copy_of(folder: &Path, url: &str) -> PathBuf {
    folder.join(format!("download-{}", hex::encode(Sha256::digest(url))))
}
