//! The rows and sizes that are compared.

use anyhow::{Result, ensure};

use super::Arguments;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Suite {
    /// What applications call, between computations: halos, bursts and a few collectives
    Patterns,
    /// MPI's collectives with equal blocks
    Collectives,
    /// Its v forms, with blocks as 1 : 3 : 5 and so on
    Uneven,
    /// MPI_Reduce_local
    Kernels,
    /// OpenSHMEM's active-set collectives
    Shmem,
}

pub(super) struct Cell {
    pub(super) row: &'static str,
    /// 0 for a barrier.
    pub(super) bytes: u64,
    /// As the benchmark takes it.
    pub(super) argument: String,
}

pub(super) fn parse_bytes(text: &str) -> Result<u64> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim())?;
    ensure!((1..=1 << 30).contains(&bytes), "a block has from 1 byte to 1 GiB");
    Ok(bytes)
}

impl Suite {
    /// The compiler, the launcher and the source.
    pub(super) fn tools(self) -> [&'static str; 3] {
        match self {
            Self::Shmem => ["oshcc", "oshrun", "shmem.c"],
            Self::Patterns => ["mpicc", "mpiexec", "patterns.c"],
            _ => ["mpicc", "mpiexec", "mpi.c"],
        }
    }

    fn rows(self) -> &'static str {
        match self {
            Self::Patterns => {
                "allreduce iallreduce bcast sendrecv halo halo_persistent halo_strided neighbors burst burst_reversed probe"
            }
            Self::Collectives => {
                "barrier bcast reduce allreduce allgather alltoall reduce_scatter_block scan gather scatter"
            }
            Self::Uneven => "allgatherv alltoallv reduce_scatter gatherv scatterv",
            Self::Kernels => {
                "sum_f32 sum_f64 max_f64 sum_i32 prod_i16 min_i64 prod_i64 xor_i64 sum_c64 prod_c32"
            }
            Self::Shmem => "barrier broadcast fcollect alltoall sum",
        }
    }

    fn sizes(self) -> &'static [u64] {
        match self {
            Self::Patterns => &[8, 256, 4 << 10, 32 << 10, 256 << 10],
            Self::Collectives | Self::Uneven => &[8, 256, 4 << 10, 64 << 10, 1 << 20, 16 << 20],
            Self::Kernels => &[64, 8 << 10, 128 << 10, 4 << 20],
            Self::Shmem => &[8, 256, 4 << 10, 64 << 10, 1 << 20],
        }
    }

    pub(super) fn cells(
        self,
        Arguments { only, bytes, element, op, .. }: &Arguments,
    ) -> Result<Vec<Cell>> {
        let fits = element.starts_with('i')
            || op != "xor" && (element.starts_with('f') || !op.starts_with('m'));
        ensure!(fits, "MPI has no {op} of {element}: choose another --op or --type");
        let mut rows = Vec::from_iter(self.rows().split(' '));
        for name in only {
            ensure!(
                rows.contains(&name.trim()),
                "the suite has no {name}: use {}",
                rows.join(", ")
            );
        }
        rows.retain(|row| only.is_empty() || only.iter().any(|name| name.trim() == *row));
        let mut sizes = Vec::from(if bytes.is_empty() { self.sizes() } else { bytes });
        sizes.sort_unstable();
        sizes.dedup();
        let cell = |row: &'static str, bytes| {
            let argument = match row.split_once('_').filter(|_| self == Self::Kernels) {
                Some((op, element)) => format!("reduce_local:{element}:{op}:{bytes}"),
                None => format!("{row}:{element}:{op}:{bytes}"),
            };
            Cell { row, bytes, argument }
        };
        let sizes = |row| if row == "barrier" { &[0] } else { sizes.as_slice() };
        Ok(rows
            .iter()
            .flat_map(|&row| sizes(row).iter().map(move |&bytes| cell(row, bytes)))
            .collect())
    }
}
