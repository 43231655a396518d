"""An mpi4py script. It does not mention yoke or Slurm."""

import numpy as np
from mpi4py import MPI


def main() -> None:
    world = MPI.COMM_WORLD
    random = np.random.default_rng(world.rank)
    weight = np.zeros(8)
    for _ in range(20):
        x = random.normal(size=(32, 8))
        gradient = 2 * x.T @ (x @ weight - x.sum(1)) / len(x)
        world.Allreduce(MPI.IN_PLACE, gradient)
        weight -= 0.1 * gradient / world.size
    weights = world.allgather(weight)
    if world.rank == 0:
        print(f"{sum(np.allclose(each, weight) for each in weights)} ranks agree")


if __name__ == "__main__":
    main()
