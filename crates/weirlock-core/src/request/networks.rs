//! Lists of addresses and ranges.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv4Net};

use crate::text::{Mistake, quoted};

/// A set of addresses and ranges, as spans that are in order and don't overlap.
///
/// Every request searches a few of these sets, usually with cold CPU caches. Searching one array
/// then takes a fraction of the time of a trie.
#[derive(Debug, Clone, Default, Hash)]
pub(crate) struct Networks(Vec<(Position, Position)>);

/// IPv4 comes before IPv6.
type Position = (bool, u128);

fn position(address: IpAddr) -> Position {
    match address {
        IpAddr::V4(v4) => (false, v4.to_bits().into()),
        IpAddr::V6(v6) => (true, v6.to_bits()),
    }
}

impl Networks {
    pub(crate) fn new(networks: &[IpNet]) -> Self {
        let span = |network: &IpNet| (position(network.network()), position(network.broadcast()));
        let mut spans: Vec<_> = networks.iter().map(span).collect();
        // Two networks are either disjoint or nested, so it is enough to keep the outermost ones.
        spans.sort_unstable_by_key(|&(first, last)| (first, Reverse(last)));
        spans.dedup_by(|next, kept| next.1 <= kept.1);
        Self(spans)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = IpNet> {
        self.0.iter().map(|&((is_v6, first), (_, last))| {
            let free_bits = (last - first).count_ones() as u8;
            match is_v6 {
                true => IpNet::new_assert(Ipv6Addr::from_bits(first).into(), 128 - free_bits),
                false => {
                    IpNet::new_assert(Ipv4Addr::from_bits(first as u32).into(), 32 - free_bits)
                }
            }
        })
    }

    fn overlaps(&self, range: IpNet) -> bool {
        let start = position(range.network());
        let end = position(range.broadcast());
        let span = self.0.get(self.0.partition_point(|&(_, last)| last < start));
        span.is_some_and(|&(first, _)| first <= end)
    }

    /// Whether it contains both the first and the last address of `range`.
    pub(crate) fn holds(&self, range: IpNet) -> bool {
        self.contains(range.network()) && self.contains(range.broadcast())
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let address = position(address);
        let span = self.0.get(self.0.partition_point(|&(_, last)| last < address));
        span.is_some_and(|&(first, _)| first <= address)
    }
}

/// Where a host's own proxies, health checks and neighbours connect from. Loopback comes first.
pub(crate) static PRIVATE: LazyLock<[IpNet; 9]> = LazyLock::new(|| {
    let ranges = [
        "127.0.0.0/8",
        "::1/128",
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "100.64.0.0/10",
        "169.254.0.0/16",
        "fc00::/7",
        "fe80::/10",
    ];
    ranges.map(|range| range.parse().expect("it is a range"))
});

pub(crate) fn is_private(address: IpAddr) -> bool {
    PRIVATE.iter().any(|range| range.contains(&address))
}

/// An IPv4 client's own address, if a socket or a translator has put that inside an IPv6 address.
/// Otherwise all such clients would share one /64.
pub(crate) fn canonical(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let inner = IpAddr::V4(Ipv4Addr::from_bits(v6.to_bits() as u32));
    match v6.segments() {
        // NAT64's prefixes for everyone and for local use (RFC 6052 and 8215), and SIIT's. A
        // translator is for public addresses, and must not make a client look like one of our own.
        [0x64, 0xff9b, 0, 0, 0, 0, ..]
        | [0x64, 0xff9b, 1, _, 0, 0, ..]
        | [0, 0, 0, 0, 0xffff, 0, ..]
            if !is_private(inner) =>
        {
            inner
        }
        _ => address.to_canonical(),
    }
}

/// Removes the entries of a block list that cover loopback, a whole private network or `proxies`,
/// and returns a warning if there were any. Published lists include such ranges because no traffic
/// from the internet should have them.
pub(crate) fn leave_out_our_own<T>(
    list: &mut Vec<T>,
    range_of: impl Fn(&T) -> Option<IpNet>,
    proxies: &Networks,
) -> Option<String> {
    let is_ours = |range: IpNet| {
        PRIVATE[..2].iter().any(|loopback| loopback.contains(&range))
            || PRIVATE.iter().any(|private| range.contains(private))
            || proxies.overlaps(range)
    };
    let ours: Vec<_> = list.extract_if(.., |entry| range_of(entry).is_some_and(is_ours)).collect();
    let shown: Vec<_> = ours.iter().filter_map(range_of).take(20).map(|r| r.to_string()).collect();
    (!ours.is_empty()).then(|| {
        format!(
            "{} of the list's entries are left out, as they cover loopback, a private network or \
            trusted_proxies: {}. To block one of them, name it by itself",
            ours.len(),
            shown.join(", ")
        )
    })
}

/// Reads an address or a range. `::ffff:192.0.2.1` becomes IPv4, as a client's address does.
pub(crate) fn parse_network(text: &str) -> Result<IpNet, Mistake> {
    let text = text.trim();
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let network = network.map_err(|_| {
        Mistake::new(format!(r#"{} is not an address or a range like "10.0.0.0/8""#, quoted(text)))
    })?;
    Ok(match (canonical(network.addr()), network) {
        // The whole of a translator's prefix stays as it is, or it would stand for all of IPv4.
        (IpAddr::V4(address), IpNet::V6(mapped))
            if mapped.prefix_len() >= 96 + u8::from(mapped.addr().to_ipv4_mapped().is_none()) =>
        {
            Ipv4Net::new_assert(address, mapped.prefix_len() - 96).trunc().into()
        }
        _ => network.trunc(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_and_neighbouring_networks_hold_just_their_addresses() {
        let listed =
            ["10.1.0.0/16", "10.0.0.0/8", "10.0.0.1", "192.0.2.4/31", "192.0.2.7", "::/96"];
        let networks = Networks::new(&listed.map(|text| parse_network(text).unwrap()));
        let holds = |text: &str| networks.contains(text.parse().unwrap());
        assert!(
            ["10.0.0.0", "10.255.255.255", "192.0.2.5", "192.0.2.7", "::1"].into_iter().all(holds)
        );
        assert!(
            !["9.255.255.255", "11.0.0.0", "192.0.2.6", "0.0.0.1", "1::"].into_iter().any(holds)
        );
    }
}
