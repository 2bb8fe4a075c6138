//! The keys of `[networks]`.

use super::error::SettingError;
use super::fields::Fields;
use super::setting::{Setting, Value};
use super::{Load, keys};
use crate::request::origins::{Origins, Source};
use crate::request::proxies::Proxies;

/// `proxies` are those that the policy lists, if it lists any.
pub(super) fn origins(
    setting: &Setting,
    proxies: Option<&Proxies>,
    load: Load<'_>,
) -> Result<Origins, SettingError> {
    let fields = Fields::of(setting, keys::NETWORKS)?;
    let source = |setting: &Setting| {
        if !matches!(setting.value, Value::Table(_)) {
            return setting.file(load, Source::read_database).map(Source::Database);
        }
        let name =
            Fields::of(setting, keys::NETWORK_HEADER)?.required(setting, "header")?.text()?;
        let forgeable =
            r#"any client could send that header: list your proxies in "trusted_proxies""#;
        let proxies = proxies.ok_or_else(|| setting.error(forgeable))?;
        Ok(Source::Header(name.to_ascii_lowercase().into(), Box::new(proxies.clone())))
    };
    Ok(Origins { country: fields.read("country", source)?, asn: fields.read("asn", source)? })
}
