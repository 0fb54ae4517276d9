"""What is internal to XLA stays in fast/, and on the releases where it was tested."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.fast import kernel, xla
from tests.helpers import ROOT


def test_only_fast_names_what_is_internal_to_xla():
    internal = re.compile(r"\bxla_[a-z]|XLA_FLAGS|PJRT_|jax\._src")
    files = [*ROOT.glob("jaxdqn/**/*.py"), *ROOT.glob("envs/**/*.py")]
    naming = {path.parent for path in files if internal.search(path.read_text("utf-8"))}
    assert naming == {ROOT / "jaxdqn" / "fast"}


def test_an_untested_release_gets_nothing_internal(monkeypatch):
    def given():
        monkeypatch.setattr(os, "environ", {})
        xla.use_cores(3)
        program, options, _ = kernel.for_cpu(jnp.sin, np.float32(1))
        as_kernel = "xla_cpu_small_call" in jax.jit(program).lower(np.float32(1)).as_text()
        with xla.preferred_tile():
            variables = [name in os.environ for name in ("XLA_FLAGS", "PJRT_NPROC")]
        return [
            options,
            as_kernel,
            xla.cpu_options(False),
            xla.gpu_options(),
            xla.brief_options((2,)),
            *variables,
        ]

    jax.devices()  # JAX starts with the real environment
    monkeypatch.setattr(xla, "RELEASES", {jax.__version_info__[:2]})
    assert all(given())
    monkeypatch.setattr(xla, "RELEASES", {(0, 1)})
    assert not any(given())
