//! The keys that list addresses: `allow`, `deny` and `trusted_proxies`.

use ipnet::IpNet;

use super::error::SettingError;
use super::fields::Fields;
use super::setting::{Setting, Value};
use super::{Load, keys};
use crate::Platform;
use crate::request::address_list::parse_named_ranges;
use crate::request::networks::{Networks, PRIVATE, leave_out_our_own, parse_network};
use crate::request::proxies::{Proxies, TrustSource};

pub(super) fn allow(fields: &Fields<'_>, load: Load<'_>) -> Result<Networks, SettingError> {
    let mut all = Vec::new();
    fields.each_listed("allow", |entry| {
        ranges(entry, load, "allow").map(|ranges| all.extend(ranges))
    })?;
    Ok(Networks::new(&all))
}

pub(super) fn deny(
    fields: &Fields<'_>,
    proxies: &Proxies,
    load: Load<'_>,
    warnings: &mut Vec<String>,
) -> Result<Networks, SettingError> {
    let mut all = Vec::new();
    fields.each_listed("deny", |entry| {
        let mut ranges = ranges(entry, load, "deny")?;
        if let Value::Table(_) = entry.value {
            let warning = leave_out_our_own(&mut ranges, |&range| Some(range), &proxies.trusted);
            warnings.extend(warning.map(|warning| format!("deny: {warning}")));
        }
        all.extend(ranges);
        Ok(())
    })?;
    Ok(Networks::new(&all))
}

pub(super) fn proxies(fields: &Fields<'_>, load: Load<'_>) -> Result<Proxies, SettingError> {
    let mut trusted = Vec::new();
    let mut trust_unix_socket = false;
    fields.each_listed("trusted_proxies", |entry| {
        let is = |word| entry.text().is_ok_and(|text| text.eq_ignore_ascii_case(word));
        if is("private") {
            trusted.extend(*PRIVATE);
        }
        if is("unix") || is("private") {
            trust_unix_socket = true;
            return Ok(());
        }
        let ranges = ranges(entry, load, "set_real_ip_from")?;
        if ranges.iter().any(|range| range.prefix_len() == 0) {
            return Err(entry.error(
                "trusting everyone lets clients choose their address: list only your proxies",
            ));
        }
        trusted.extend(ranges);
        Ok(())
    })?;
    if let (Some(header), None) = (fields.get("forwarded_header"), fields.get("trusted_proxies")) {
        let error = header.error(r#"only proxies may send this header: set "trusted_proxies" too"#);
        return Err(error.under("forwarded_header"));
    }
    let header = fields.value("forwarded_header", Setting::header_name)?;
    let source = match fields.get("trusted_proxies") {
        Some(_) => TrustSource::Policy,
        None => TrustSource::Surroundings(Platform::current()),
    };
    Ok(Proxies { trusted: Networks::new(&trusted), trust_unix_socket, header, source })
}

/// Reads one entry: an address, a range, `{ file = "…" }` or `{ url = "…" }`. If the file is in
/// nginx's format, it may use only this `directive`, such as `deny`.
fn ranges(entry: &Setting, load: Load<'_>, directive: &str) -> Result<Vec<IpNet>, SettingError> {
    let Value::Table(_) = entry.value else {
        return Ok(vec![entry.read("an address", parse_network)?]);
    };
    let fields = Fields::of(entry, keys::LIST)?;
    let list = match (fields.get("file"), fields.get("url")) {
        (Some(file), None) => file,
        (None, Some(url)) => url.url().map(|_| url)?,
        _ => return Err(entry.error(r#"give a "file" or a "url""#)),
    };
    let name = fields.read("list", Setting::text)?;
    let read = |bytes: &[u8]| parse_named_ranges(bytes, name.as_deref(), directive);
    Ok(list.file(load, read)?.unwrap_or_default())
}
