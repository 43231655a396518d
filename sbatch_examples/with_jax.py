"""A multi-process JAX script. It does not mention yoke or Slurm."""

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


def main() -> None:
    jax.distributed.initialize()
    random = np.random.default_rng(jax.process_index())
    gradient = jax.jit(jax.grad(lambda w, x: ((x @ w - x.sum(1)) ** 2).mean()))
    weight = np.zeros(8, np.float32)
    for _ in range(20):
        weight -= 0.1 * process_allgather(gradient(weight, random.normal(size=(32, 8)))).mean(0)
    weights = process_allgather(weight)
    if jax.process_index() == 0:
        print(f"{sum(np.array_equal(each, weight) for each in weights)} ranks agree")


if __name__ == "__main__":
    main()
