//! Which requests try a password: the login forms of well-known products, and requests that can't.

use crate::Request;

/// The end of each form's path, and the status with which it says "wrong". Each sends a redirect for
/// a right password, except XML-RPC, which answers 200 to everything.
const FORMS: [(&str, u16); 4] =
    [("/wp-login.php", 200), ("/xmlrpc.php", 200), ("/admin/login/", 200), ("/users/sign_in", 422)];
/// WordPress's own apps and services, whose every call goes to XML-RPC.
const OWN_CLIENTS: [&str; 4] = ["jetpack", "wordpress", "wp-android", "wp-iphone"];
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "code", "key", "pass", "secret", "token"];

/// If the request posts to such a form: the status for a wrong password.
pub(super) fn known_failure(request: &impl Request) -> Option<u16> {
    if request.method() != "POST" {
        return None;
    }
    let path = request.inner_path();
    let &(form, status) = FORMS.iter().find(|(form, _)| path.ends_with(form))?;
    let header = |name| lower_case(&request.header(name).unwrap_or_default());
    let query = lower_case(&request.query());
    let is_something_else = match form {
        "/xmlrpc.php" => OWN_CLIENTS.iter().any(|name| header("user-agent").contains(name)),
        "/wp-login.php" => query.contains("action=") && !query.contains("action=login"),
        // An API at such a path answers 200 to a right password.
        _ => header("content-type").contains("json"),
    };
    (!is_something_else).then_some(status)
}

/// Whether the request surely has no credential, as with git's first, which only asks how to log in.
pub(super) fn tries_nothing(request: &impl Request) -> bool {
    let is_telling = |name: &[u8]| CREDENTIAL_WORDS.iter().any(|w| lower_case(name).contains(w));
    let mut has_header = false;
    request.each_header(&mut |name, _| has_header |= is_telling(name));
    let query = request.query();
    let mut names = form_urlencoded::parse(&query).map(|(name, _)| name);
    matches!(request.method(), "GET" | "HEAD")
        && request.records("authorization")
        && request.header("authorization").is_none()
        && !has_header
        && !names.any(|name| is_telling(name.as_bytes()))
}

fn lower_case(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).to_ascii_lowercase()
}
