use bytes::Bytes;
use http::header::{HeaderName, HeaderValue};
use http::{Response, StatusCode};
use weirlock_core::decision::headers::{Header, Name, OwnHeaders};

use crate::reply::Reply;
use crate::visit::Visit;

/// In the order of [`Header`].
static NAMES: [HeaderName; Header::NAMES.len()] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
    HeaderName::from_static("ratelimit-policy"),
    HeaderName::from_static("ratelimit"),
    http::header::RETRY_AFTER,
    http::header::CACHE_CONTROL,
    http::header::ACCESS_CONTROL_EXPOSE_HEADERS,
];

/// Adds the decision's headers, except for any that the app has set itself.
pub(super) fn add_headers<B>(visit: &Visit, response: &mut Response<B>) {
    let headers = response.headers_mut();
    let mut own = OwnHeaders::default();
    headers.keys().for_each(|name| own.add(name.as_str().as_bytes()));
    visit.headers(&own, &mut |name, value| {
        let name = match name {
            Name::Usual(header) => NAMES[header as usize].clone(),
            Name::OfMeter(name) => name.parse().expect("a meter's suffix is letters and digits"),
        };
        headers.append(name, printable(value));
    });
}

fn printable(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("the engine's header values are printable ASCII")
}

impl From<Reply> for Response<Bytes> {
    fn from(reply: Reply) -> Self {
        let mut response = Response::new(reply.body.into_owned().into());
        *response.status_mut() = StatusCode::from_u16(reply.status).expect("it is a status");
        let headers = reply.headers.into_iter().map(|(name, value)| match value {
            std::borrow::Cow::Borrowed(value) => {
                (HeaderName::from_static(name), HeaderValue::from_static(value))
            }
            value => (HeaderName::from_static(name), printable(&value)),
        });
        response.headers_mut().reserve(8);
        response.headers_mut().extend(headers);
        response
    }
}
