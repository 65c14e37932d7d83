//! The value of `SCOLL_INTERFACE`.

use std::net::IpAddr;

use ipnet::IpNet;

/// One item of `SCOLL_INTERFACE`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wanted {
    Name(String),
    Network(IpNet),
}

/// Reads a list of interface names, addresses and networks such as `10.1.0.0/16`.
pub(crate) fn parse(text: &str) -> Result<Vec<Wanted>, String> {
    let item = |item: &str| match (item.parse::<IpNet>(), item.parse::<IpAddr>()) {
        (Ok(network), _) => Ok(Wanted::Network(network)),
        (_, Ok(address)) => Ok(Wanted::Network(address.into())),
        _ if item.contains('/') => {
            Err(format!("{item:?} is not a network: write it like 10.1.0.0/16"))
        }
        _ => Ok(Wanted::Name(item.into())),
    };
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|item| !item.is_empty())
        .map(item)
        .collect()
}
