"""Pools its half of an array that spans two processes. `test_sharding.py` starts both."""

import sys
from pathlib import Path

import jax
import numpy as np

from tests.every_function import CALLS
from tests.helpers import train

if __name__ == "__main__":
    address, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    whole = np.load(folder / "x.npy")
    with jax.set_mesh(jax.make_mesh((2,), ("height",))):
        sharding = jax.NamedSharding(jax.sharding.get_mesh(), jax.P(None, "height"))
        x = jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
        y, gradient = train(CALLS["max"], x)
    np.savez(folder / f"{rank}.npz", y=y.addressable_data(0), gradient=gradient.addressable_data(0))
