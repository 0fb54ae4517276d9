"""Seeds that come in stages, and the verdict `equivalent`."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import numpy as np
import pytest

from benchmarks import calibration
from jaxdqn.analysis import sequential, stats
from jaxdqn.errors import InputError
from jaxdqn.jobs.training import Workshop
from tests.helpers import assert_same_runs, sweep


class Params(NamedTuple):
    max_steps: int = 4


BANDIT = SimpleNamespace(
    Params=Params,
    NUM_ACTIONS=16,
    reset=lambda key, params: jax.random.normal(key, (4,)),
    step=lambda key, x, action, params: (x, 1.0 * (action == 5), False),
    observe=lambda x, params: x,
)
MARGIN = sequential.Margin(3, 100)
# The first two never learn and so cannot be told apart. The third learns at once.
STUDY = {"env": BANDIT, "lr": [1e-20, 2e-20, 0.003], "seeds": "auto", "max_seeds": 16}
STUDY |= {"margin": 0.01, "steps": 6400, "hidden": "8"}


@pytest.mark.parametrize("shape", calibration.SHAPES)
@pytest.mark.parametrize("effects", [np.zeros(6), calibration.AT_MARGIN], ids=["equal", "margin"])
def test_few_studies_get_any_false_verdict(shape, effects):
    assert calibration.staged(calibration.studies(shape, effects, 100), effects)[0] <= 0.05


def test_an_arm_that_fails_now_and_then_is_not_called_equivalent():
    effects = np.full(6, -0.1 * calibration.MARGIN.range)
    assert calibration.staged(calibration.studies("normal", effects, 100, 0.1), effects)[0] <= 0.05


def test_stages_take_under_half_the_runs_of_a_fixed_design():
    effects = calibration.mixed(19)
    differences = calibration.studies("normal", effects, 10)
    _, power, runs = calibration.staged(differences, effects)
    assert power > 0.95 and runs < calibration.fixed_runs(differences, effects, power) / 2


def test_fixed_seeds_give_equivalent_or_say_how_many_would():
    noise = np.random.default_rng(0).normal(size=(1, 32))
    (few,), (many,) = (sequential.judge([noise[:, :n]], [MARGIN], None) for n in (8, 32))
    assert few["verdict"] == stats.UNCLEAR and 20 <= few["seeds_needed"] <= 32
    assert many["verdict"] == stats.EQUIVALENT


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("auto") / "out", **STUDY)


@pytest.mark.slow
def test_seeds_go_only_to_open_comparisons(whole):
    assert whole.summary()["seeds"].tolist() == [16, 16, 8]
    tests = whole.compare()
    assert tests["verdict"].tolist() == [stats.UNCLEAR] * 2 + [stats.BETTER] * 2
    assert tests["decided_at"].tolist() == [16, 16, 8, 8]
    assert "raise --max-seeds" in whole.answer()


@pytest.mark.slow
def test_a_study_stopped_in_its_second_stage_resumes_to_the_same_result(whole, tmp_path):
    def stop(rows):
        if rows["run"].max() >= 24:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, callback=stop, **STUDY)
    assert not (tmp_path / "comparisons.csv").exists()
    resumed = sweep(tmp_path, **STUDY)
    assert_same_runs(whole, resumed)
    assert resumed.compare()["verdict"].tolist() == whole.compare()["verdict"].tolist()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"seeds": "auto", "max_seeds": 4}, "--max-seeds"),
        ({"seeds": 8, "max_seeds": 64}, "without --seeds auto"),
        ({"seeds": "auto", "margin": -1}, "--margin"),
        ({"seeds": "auto", "margin": "nan"}, "--margin"),
        ({"seeds": "automatic"}, "--seeds.*auto"),
        ({"seeds": "auto", "shard": "0/2"}, "cannot be shared"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(tmp_path, monkeypatch, settings, words):
    monkeypatch.setattr(Workshop, "try_out", lambda *_: pytest.fail("it went on to compile"))
    with pytest.raises(InputError, match=words):
        sweep(tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()
