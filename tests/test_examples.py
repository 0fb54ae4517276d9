"""Every example, at a small size."""

import numpy as np
import pytest

from examples import double_pendulum, minatar_conv, own_vmap, tensorboard_stream
from tests.helpers import ROOT, TINY, sweep

SMALL = TINY | {"quiet": True, "seeds": 1}


def test_double_pendulum(tmp_path):
    results = double_pendulum.main(out=tmp_path, **SMALL)
    assert results.summary()["label"].tolist() == ["none", "potential"]
    assert results.policy(1)(np.zeros((5, 6))).shape == (5,) and (tmp_path / "best.gif").exists()


def test_minatar_conv(tmp_path):
    results = minatar_conv.main(out=tmp_path, env_param={"max_steps_in_episode": 50}, **SMALL)
    assert results.policy(0).q_values(np.zeros((10, 10, 4))).shape == (3,)
    assert results.runs()["status"].tolist() == ["ok"]


def test_tensorboard_stream(tmp_path):
    tensorboard_stream.main(str(tmp_path / "log"), out=tmp_path / "out", **SMALL)
    (events,) = (tmp_path / "log").iterdir()
    assert events.read_bytes().count(b"epsilon/run") == TINY["evals"]


def test_own_vmap():
    curves = own_vmap.main(seeds=2, **TINY)
    assert curves.shape == (3, 2, 4) and ((curves >= -200) & (curves < -80)).all()


@pytest.mark.slow
def test_study_file(tmp_path):
    results = sweep(tmp_path, config=ROOT / "examples" / "study.toml", seeds=1)
    assert set(results.compare()["baseline"]) == {"none env.force=0.0008", "none env.force=0.001"}
