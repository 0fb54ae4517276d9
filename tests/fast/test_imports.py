"""gymnax loads without its plotting libraries, and can still draw."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys, jax
from jaxdqn.fast import imports
env, params = imports.gymnax().make("Pong-misc")
assert not set(imports.PLOTTING) & sys.modules.keys()
import matplotlib.pyplot as plt
plt.switch_backend("agg")
assert not isinstance(plt, imports.Deferred) and not plt.get_fignums()
env.render(env.reset(jax.random.key(0), params)[1], params)
assert plt.get_fignums() and "seaborn" in sys.modules
"""


@pytest.mark.slow
def test_plotting_libraries_load_when_they_are_used():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
