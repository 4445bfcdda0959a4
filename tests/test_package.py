import subprocess
import sys

import jaxpool as jp
from jaxpool.__main__ import main

IMPORT = """
import os, sys, jax
before = dict(os.environ), dict(jax.config.values)
import jaxpool, jaxpool.compat
assert (dict(os.environ), dict(jax.config.values)) == before
assert not {"torch", "flax", "onnx", "tensorflow"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # raises if a backend has started
"""


def test_importing_changes_nothing_and_starts_no_backend():
    subprocess.run([sys.executable, "-c", IMPORT], check=True)


def test_only_the_documented_names_are_public():
    assert {name for name in vars(jp) if not name.startswith("_")} - {"compat"} == set(jp.__all__)


def test_the_first_run(capsys):
    main()
    printed = capsys.readouterr().out
    assert "[[0. 1. 1. 0.]\n [0. 0. 0. 0.]\n [0. 0. 1. 0.]\n [1. 0. 0. 0.]]" in printed
    assert "The results match" in printed
