//! Forward-confirmed reverse DNS.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{Name, RData, RecordType};
use weirlock_core::abuse::bots::Crawler;

const TIMEOUT: Duration = Duration::from_secs(1);

/// Whether the name of `address` is the crawler's, and resolves back to `address`. It blocks.
pub(super) fn confirms(
    crawler: &Crawler,
    address: IpAddr,
    server: Option<SocketAddr>,
) -> Result<bool, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|why| why.to_string())?;
    runtime.block_on(look_up(crawler, address, server)).map_err(|why| why.to_string())
}

async fn look_up(
    crawler: &Crawler,
    address: IpAddr,
    server: Option<SocketAddr>,
) -> Result<bool, NetError> {
    let resolver = resolver(server)?;
    let names = records(resolver.lookup(Name::from(address), RecordType::PTR).await)?;
    let own_name = names.into_iter().find_map(|record| match record {
        RData::PTR(name) if crawler.owns(&name.to_ascii()) => Some(name.0),
        _ => None,
    });
    let Some(name) = own_name else { return Ok(false) };
    let kind = if address.is_ipv4() { RecordType::A } else { RecordType::AAAA };
    let addresses = records(resolver.lookup(name, kind).await)?;
    Ok(addresses.iter().any(|record| record.ip_addr() == Some(address)))
}

fn resolver(server: Option<SocketAddr>) -> Result<TokioResolver, NetError> {
    let mut builder = match server {
        Some(server) => {
            let mut config = NameServerConfig::udp_and_tcp(server.ip());
            config.connections.iter_mut().for_each(|each| each.port = server.port());
            let config = ResolverConfig::from_parts(None, Vec::new(), vec![config]);
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        }
        None => TokioResolver::builder_tokio()?,
    };
    builder.options_mut().timeout = TIMEOUT;
    builder.build()
}

/// That there is no such record is an answer, and no fault.
fn records(lookup: Result<Lookup, NetError>) -> Result<Vec<RData>, NetError> {
    match lookup {
        Ok(found) => Ok(found.answers().iter().map(|record| record.data.clone()).collect()),
        Err(error) if error.is_no_records_found() => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
