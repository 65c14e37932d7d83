//! The settings of collectives on active sets.

use scoll::active::{Algorithm, Forced, SetComponent, Slot};
use scoll::component::{Available, Threading, same_name};

use super::{Reader, digest, parse};
use crate::Result;

pub(crate) struct Symmetric {
    pub(crate) components: Available<dyn SetComponent>,
    pub(crate) forced: Forced,
}

/// Reads a list such as `barrier:dissemination, reduce:tournament`.
fn forced(text: &str) -> Result<Forced, String> {
    let mut items = text.split([',', ';', '\n']).filter(|item| !item.trim().is_empty());
    items.try_fold(Forced::default(), |forced, item| {
        let (collective, name) = item.split_once([':', '=']).ok_or_else(|| {
            format!(
                "{:?} should be a collective and an algorithm, as in barrier:tournament",
                item.trim()
            )
        })?;
        let (slot, collective) = [("fcollect", Slot::Collect), ("bcast", Slot::Broadcast)]
            .into_iter()
            .chain(Slot::ALL.iter().copied().map(|slot| (slot.name(), slot)))
            .find_map(|(known, slot)| same_name(known, collective).then_some((slot, known)))
            .ok_or_else(|| {
                parse::unknown("collective", collective, Slot::ALL.iter().copied().map(Slot::name))
            })?;
        if forced.get(slot).is_some() {
            return Err(format!("{collective} is named twice: keep one"));
        }
        Algorithm::find(slot, name).and_then(|algorithm| forced.with(slot, algorithm)).ok_or_else(
            || {
                let known = Algorithm::all(slot).iter().map(|algorithm| algorithm.name());
                parse::unknown(&format!("algorithm of {collective}"), name, known)
            },
        )
    })
}

impl Symmetric {
    pub(super) fn read(
        reader: &mut Reader,
        known: &[&'static dyn SetComponent],
        threading: Threading,
    ) -> Result<Self> {
        let help = "forced algorithms for active sets, as in barrier:dissemination,reduce:linear";
        let forced = reader.read("SCOLL_SHMEM_ALGO", "", help, forced)?;
        let help = "the components to use for active sets, as in basic or ^shared";
        Ok(Self {
            components: reader.components("SCOLL_SHMEM_COLL", help, known, threading)?,
            forced,
        })
    }

    /// A digest that all PEs must share. The components must have been configured.
    pub(super) fn fingerprint(&self) -> u64 {
        let components = self.components.components().iter().map(|component| {
            (component.name(), Vec::from_iter(component.settings().iter().map(|one| one.get())))
        });
        digest((Vec::from_iter(components), self.forced))
    }
}
