"""Heat spreads round a ring that is divided among the ranks, and rank 0 checks the result."""

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

CELLS, STEPS = 64, 50


def smooth(padded: NDArray[np.float64]) -> NDArray[np.float64]:
    return (padded[:-2] + 2 * padded[1:-1] + padded[2:]) / 4


ring = MPI.COMM_WORLD.Create_cart([MPI.COMM_WORLD.size], periods=[True])
whole = np.random.default_rng(1).random(CELLS * ring.size)
part = np.empty(CELLS)
ring.Scatter(whole, part)

halo = np.empty(2)
for _ in range(STEPS):
    ring.Neighbor_alltoall(part[[0, -1]], halo)
    part = smooth(np.concatenate([halo[:1], part, halo[1:]]))
    whole = smooth(np.pad(whole, 1, mode="wrap"))

hottest = np.array([part.max()])
ring.Iallreduce(MPI.IN_PLACE, hottest, MPI.MAX).Wait()
parts = ring.gather(part)
if parts is not None:
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    np.testing.assert_equal(hottest[0], whole.max())
    print(f"{MPI.Get_library_version()}: {ring.size} ranks, hottest {hottest[0]:.4f}")
