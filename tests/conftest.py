import os
import shutil
from pathlib import Path

import hypothesis
import pytest

# Tests and the commands they start share compiled programs, and leave the user's cache alone.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # a GPU's TF32 would miss the oracles
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes share a GPU

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A small finished study: three combinations of five seeds. Copy it before changing it."""
    from tests.helpers import sweep

    out = tmp_path_factory.mktemp("study") / "out"
    return sweep(out, report=True, shaping=["none", "bonus"], coef=[10, 1000], seeds=5)


@pytest.fixture
def study_copy(study, tmp_path):
    return Path(shutil.copytree(study.folder, tmp_path / "copy"))
