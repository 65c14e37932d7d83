#![doc = include_str!("../README.md")]

use std::{fmt, io};

/// The machine has no RDMA device that this process can use.
#[derive(Debug)]
pub struct NoDevice(Option<io::Error>);

impl fmt::Display for NoDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no RDMA device was found")?;
        if let Some(cause) = &self.0 {
            write!(f, " ({cause})")?;
        }
        f.write_str(
            ": load the adapter's driver and ib_uverbs, and install its libibverbs provider",
        )
    }
}

impl std::error::Error for NoDevice {}

/// The names of the machine's RDMA devices, such as `mlx5_0`. There is at least one.
pub fn devices() -> Result<Vec<String>, NoDevice> {
    let list = ibverbs::devices().map_err(|cause| NoDevice(Some(cause)))?;
    let names = Vec::from_iter(
        list.iter().filter_map(|device| Some(device.name()?.to_string_lossy().into_owned())),
    );
    if names.is_empty() { Err(NoDevice(None)) } else { Ok(names) }
}

#[test]
fn it_finds_what_the_kernel_lists() {
    let entries = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten();
    let listed =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    match devices() {
        Ok(names) => assert!(
            names.iter().all(|name| listed.contains(name)),
            "{names:?} are not all in {listed:?}"
        ),
        Err(error) => {
            assert!(listed.is_empty() && error.to_string().contains("no RDMA device"), "{error}")
        }
    }
}
