//! The client for CAPTCHA providers and downloads.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};
use weirlock_core::policy::is_loopback_url;

/// An agent for one request to `url`, as a pool of connections would not survive a fork.
pub(crate) fn agent(url: &str, timeout: Duration, max_redirects: u32) -> Agent {
    static TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
        #[allow(deprecated, reason = "it is the provider that Redis's connections use")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        config.unversioned_rustls_crypto_provider(provider).build()
    });
    // Follow redirects only from HTTPS to HTTPS. Plain HTTP is for loopback, and a redirect could
    // lead anywhere from there.
    let is_secure = url.parse().is_ok_and(|url: http::Uri| url.scheme_str() == Some("https"));
    let proxy = if is_loopback_url(url) { None } else { Proxy::try_from_env() };
    let config = Agent::config_builder()
        .user_agent(concat!("weirlock/", env!("CARGO_PKG_VERSION")))
        .proxy(proxy)
        .tls_config(TLS.clone())
        .timeout_global(Some(timeout))
        .https_only(is_secure)
        .max_redirects(if is_secure { max_redirects } else { 0 })
        .http_status_as_error(false);
    config.build().new_agent()
}
