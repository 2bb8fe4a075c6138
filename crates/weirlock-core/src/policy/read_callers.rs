//! The keys of `[callers]`.

use std::cell::RefCell;
use std::sync::Arc;

use super::error::SettingError;
use super::fields::Fields;
use super::setting::Setting;
use super::{Load, keys};
use crate::request::credentials::{ApiKeys, Callers, ProxyHeaders};

pub(super) fn callers(
    setting: &Setting,
    has_proxies: bool,
    tiers: &[String],
    load: Load<'_>,
) -> Result<Callers, SettingError> {
    let fields = Fields::of(setting, keys::CALLERS)?;
    let files = RefCell::new(Vec::new());
    let load = &|name: &str| {
        files.borrow_mut().push(name.to_owned());
        load(name)
    };
    #[cfg(not(feature = "jwt"))]
    fields.read("jwt", |s| Err::<(), _>(s.error(r#"this build lacks the Cargo feature "jwt""#)))?;
    #[cfg(feature = "jwt")]
    let (jwt, key_url) = fields.read("jwt", |s| super::read_jwt::jwt(s, tiers, load))?.unzip();
    #[cfg(not(feature = "jwt"))]
    let key_url = None;
    Ok(Callers {
        from_proxy: fields.read("proxy", |s| from_proxy(s, has_proxies))?,
        api_keys: fields.read("api_keys", |s| api_keys(s, tiers, load))?,
        #[cfg(feature = "jwt")]
        jwt,
        key_url: Option::flatten(key_url),
        files: files.take(),
    })
}

fn from_proxy(setting: &Setting, has_proxies: bool) -> Result<ProxyHeaders, SettingError> {
    let fields = Fields::of(setting, keys::PROXY)?;
    if !has_proxies {
        return Err(setting.error(r#"only proxies may send these: set "trusted_proxies" too"#));
    }
    let id = fields.required(setting, "id_header")?.header_name()?;
    let groups =
        fields.read("group_headers", |s| s.by_name(Setting::header_name))?.unwrap_or_default();
    Ok(ProxyHeaders { id, tier: fields.read("tier_header", Setting::header_name)?, groups })
}

fn api_keys(
    setting: &Setting,
    tiers: &[String],
    load: Load<'_>,
) -> Result<(String, Option<Arc<ApiKeys>>), SettingError> {
    let fields = Fields::of(setting, keys::API_KEYS)?;
    let keys = fields.required(setting, "file")?.file(load, |file| ApiKeys::parse(file, tiers))?;
    Ok((fields.value("header", Setting::header_name)?, keys.map(Arc::new)))
}
