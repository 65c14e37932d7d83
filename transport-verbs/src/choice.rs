//! Which port, and which of its addresses, to use.

use std::net::Ipv6Addr;

use ibverbs_sys as sys;

/// What the user has asked for. The rest is chosen: the fastest active port, InfiniBand before
/// Ethernet, and of its addresses the one that can be routed furthest.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wanted {
    /// The device's name, as in `mlx5_0`.
    pub device: Option<String>,
    /// The port, counted from 1.
    pub port: Option<u8>,
    /// The index of the address in the port's GID table.
    pub gid: Option<u8>,
}

/// A port is better the higher this is.
pub(crate) fn port_merit(port: &sys::ibv_port_attr) -> (u32, bool) {
    // Both are bits: for 1, 4, 8, 12 or 2 lanes, and for SDR, DDR, QDR and so on up to NDR.
    let lanes = [1, 4, 8, 12, 2].get(port.active_width.trailing_zeros() as usize);
    let gigabits = [2, 4, 8, 10, 14, 25, 50, 100].get(port.active_speed.trailing_zeros() as usize);
    (lanes.unwrap_or(&1) * gigabits.unwrap_or(&1), !is_ethernet(port))
}

pub(crate) fn is_ethernet(port: &sys::ibv_port_attr) -> bool {
    u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET
}

/// An address is better the higher this is. Only RoCE v2 crosses routers, and a link-local address
/// never does.
pub(crate) fn gid_merit(kind: u32, gid: Ipv6Addr) -> [bool; 3] {
    let is_link_local =
        gid.to_ipv4_mapped().map_or(gid.is_unicast_link_local(), |v4| v4.is_link_local());
    [kind == sys::IBV_GID_TYPE_ROCE_V2, !is_link_local, gid.to_ipv4_mapped().is_some()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routable_roce_v2_over_ipv4_comes_first() {
        let (v1, v2) = (sys::IBV_GID_TYPE_ROCE_V1, sys::IBV_GID_TYPE_ROCE_V2);
        let worst_first =
            [(v1, "::ffff:10.0.0.1"), (v2, "fe80::1"), (v2, "fd00::1"), (v2, "::ffff:10.0.0.1")];
        assert!(
            worst_first
                .map(|(kind, gid)| gid_merit(kind, gid.parse().unwrap()))
                .is_sorted_by(|a, b| a < b)
        );
    }

    #[test]
    fn two_lanes_of_hdr_beat_four_of_fdr() {
        let port = |active_width, active_speed| sys::ibv_port_attr {
            active_width,
            active_speed,
            ..Default::default()
        };
        assert_eq!([port(16, 64), port(2, 16)].map(|port| port_merit(&port).0), [100, 56]);
    }
}
