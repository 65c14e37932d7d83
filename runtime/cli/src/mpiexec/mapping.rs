//! The values of `--bind-to` and `--map-by`, as MPICH and Open MPI write them.

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;
use scoll_runtime::cpus::Domain;

use crate::run::{Bind, Placement};

pub(super) fn count(text: &str) -> Result<usize> {
    let count = text.trim().parse().ok().filter(|&count| count > 0);
    count.with_context(|| format!("{text:?} should be a whole number above 0"))
}

/// Reads `core`, MPICH's `core:2` or Open MPI's `core:overload-allowed`.
pub(super) fn bind_to(text: &str, placement: &mut Placement) -> Result<()> {
    let text = text.to_ascii_lowercase();
    let mut words = text.split([':', ',']).map(str::trim);
    placement.bind = Bind::from_str(words.next().unwrap_or_default(), true).map_err(|_| {
        anyhow!("scoll binds to share, core, hwthread, l3cache, numa, socket or none")
    })?;
    for word in words.filter(|word| !["overload-allowed", "if-supported"].contains(word)) {
        match placement.bind {
            Bind::Core | Bind::Hwthread => placement.width = Some(count(word)?),
            _ => bail!("only core and hwthread take a count, as in core:2"),
        }
    }
    Ok(())
}

/// Reads `socket`, `slot:pe=4` or `ppr:2:numa`. For the last it returns the ranks in each domain,
/// which is the machine if there is none.
pub(super) fn map_by(
    text: &str,
    placement: &mut Placement,
) -> Result<Option<(usize, Option<Domain>)>> {
    let text = text.to_ascii_lowercase();
    let mut words = text.split([':', ',']).map(str::trim).peekable();
    let each =
        words.next_if_eq(&"ppr").map(|_| count(words.next().unwrap_or_default())).transpose()?;
    let domain = match words.next().unwrap_or_default() {
        "socket" | "package" => Some(Domain::Package),
        "numa" => Some(Domain::Node),
        "l3cache" => Some(Domain::Cache),
        "core" if each.is_some() => Some(Domain::Core),
        "hwthread" if each.is_some() => {
            bail!("scoll counts ranks by node, socket, numa, l3cache or core")
        }
        "" | "slot" | "node" | "machine" | "board" | "core" | "hwthread" => None,
        _ => {
            bail!("scoll maps by slot, node, core, hwthread, l3cache, numa, socket or ppr:N:socket")
        }
    };
    placement.round = domain.map(|domain| (domain, each.unwrap_or(1)));
    for word in words {
        match word.strip_prefix("pe=").unwrap_or(word) {
            // With one host, and no limit on its ranks, these change nothing.
            "oversubscribe" | "span" | "hwtcpus" | "corecpus" => {}
            width if width.starts_with(|first: char| first.is_ascii_digit()) => {
                placement.width = Some(count(width)?)
            }
            _ => bail!("scoll has no modifier {word:?}: it has pe=N and oversubscribe"),
        }
    }
    Ok(each.map(|each| (each, domain)))
}

#[test]
fn bindings_and_maps_are_read_in_the_forms_of_both_launchers() {
    let mut placement = Placement::default();
    bind_to("Core:2", &mut placement).unwrap();
    assert_eq!((placement.bind, placement.width), (Bind::Core, Some(2)));
    let each = map_by("ppr:3:package:PE=4:OVERSUBSCRIBE", &mut placement).unwrap();
    assert_eq!(each, Some((3, Some(Domain::Package))));
    assert_eq!((placement.round, placement.width), (Some((Domain::Package, 3)), Some(4)));
    assert_eq!((map_by(":oversubscribe", &mut placement).unwrap(), placement.round), (None, None));
    assert!(bind_to("gpu", &mut placement).is_err() && map_by("seq", &mut placement).is_err());
}
