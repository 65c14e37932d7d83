//! This host's addresses, and the order in which to try another's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::settings::interfaces::Wanted;

/// The most addresses that a host offers.
const MOST_ADDRESSES: usize = 16;

/// The addresses that this rank offers to its peers, each with the length of its network's prefix.
/// If the job has one host, that is loopback.
pub(crate) fn own(wanted: &[Wanted], is_one_host: bool) -> Result<Vec<IpNet>, String> {
    let loopback = IpNet::from(IpAddr::from(Ipv4Addr::LOCALHOST));
    if is_one_host && wanted.is_empty() {
        return Ok(vec![loopback]);
    }
    let all =
        if_addrs::get_if_addrs().map_err(|error| format!("listing the interfaces: {error}"))?;
    let network = |one: &if_addrs::Interface| match &one.addr {
        if_addrs::IfAddr::V4(address) => IpNet::new(address.ip.into(), address.prefixlen).ok(),
        // Another host cannot use one that is valid only on its link.
        if_addrs::IfAddr::V6(address) if address.ip.is_unicast_link_local() => None,
        if_addrs::IfAddr::V6(address) => IpNet::new(address.ip.into(), address.prefixlen).ok(),
    };
    let named = |wanted: &'_ Wanted| {
        Vec::from_iter(all.iter().filter(|one| match wanted {
            Wanted::Name(name) => one.name.eq_ignore_ascii_case(name),
            Wanted::Network(network) => network.contains(&one.ip()),
        }))
    };
    let chosen = match wanted {
        [] => all.iter().filter(|one| !one.is_loopback()).collect(),
        _ => wanted.iter().flat_map(named).collect::<Vec<_>>(),
    };
    let mut chosen = Vec::from_iter(chosen.into_iter().filter_map(network).take(MOST_ADDRESSES));
    match chosen.first() {
        None => {
            let has = Vec::from_iter(all.iter().map(|one| format!("{} {}", one.name, one.ip())))
                .join(", ");
            let which = if wanted.is_empty() {
                "that other hosts could reach"
            } else {
                "that SCOLL_INTERFACE names"
            };
            return Err(format!("its host has no interface {which}; it has {has}"));
        }
        Some(first) if first.addr().is_loopback() => chosen.truncate(1),
        Some(_) if is_one_host => chosen = vec![loopback],
        Some(_) => {}
    }
    Ok(chosen)
}

/// Where to listen, so as to be reached at all of `own`.
pub(crate) fn listening_address(own: &[IpNet]) -> IpAddr {
    if let [only] = own { only.addr() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// Puts first the addresses on one of this host's networks, and last those that it has itself, as
/// it has a container bridge's.
pub(super) fn rank(theirs: &mut [IpAddr], own: &[IpNet]) {
    theirs.sort_by_key(|address| {
        (own.iter().any(|own| own.addr() == *address), !own.iter().any(|own| own.contains(address)))
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::interfaces::parse;

    #[test]
    fn a_shared_network_comes_first_and_a_twin_bridge_last() {
        let own = ["172.17.0.1/16", "10.0.0.1/24"].map(|text| text.parse().unwrap());
        let mut theirs = ["172.17.0.1", "192.0.2.7", "10.0.0.2"].map(|text| text.parse().unwrap());
        rank(&mut theirs, &own);
        assert_eq!(theirs.map(|one| one.to_string()), ["10.0.0.2", "192.0.2.7", "172.17.0.1"]);
    }

    #[test]
    fn names_addresses_and_networks_choose_alike() {
        for text in ["lo", " LO , nothing", "127.0.0.1", "127.0.0.0/8\r\n"] {
            let chosen = own(&parse(text).unwrap(), false).unwrap();
            assert_eq!(listening_address(&chosen), Ipv4Addr::LOCALHOST, "{text}");
        }
        assert!(own(&parse("nothing").unwrap(), false).unwrap_err().contains("lo 127.0.0.1"));
        assert!(parse("10.0.0.0/33").is_err());
    }
}
