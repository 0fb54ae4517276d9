import numpy as np
import pytest
from scipy import stats as reference

from jaxdqn.analysis import stats


@pytest.mark.parametrize("n", [2, 7, 16, 600])
def test_the_iqm_and_its_interval_agree_with_scipy(n):
    sample = np.random.default_rng(n).normal(size=n)
    iqm, low, high = stats.iqm_interval(sample[None])[:, 0]
    theirs = reference.bootstrap(
        (sample,),
        lambda x, axis: reference.trim_mean(x, 0.25, axis),
        method="percentile",
        random_state=0,
    ).confidence_interval
    assert iqm == pytest.approx(reference.trim_mean(sample, 0.25))
    assert (low, high) == pytest.approx(theirs, abs=0.08 * (high - low))


def test_the_paired_test_agrees_with_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    ours, theirs = stats.paired(a - b), reference.ttest_rel(a, b)
    assert (ours.low, ours.high, ours.p_value) == pytest.approx(
        (*theirs.confidence_interval(), theirs.pvalue)
    )
    assert ours.improved == (a > b).mean()


def test_holm_steps_down_and_skips_missing_tests():
    adjusted = stats.holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.9])


def test_verdicts():
    rising = np.array([5.0, 6, 7, 6, 5])
    found = stats.judge(
        [rising, -rising, rising - 6, rising[:4], np.zeros(8), np.ones(8), rising * np.nan]
    )
    assert [row["verdict"] for row in found] == [
        stats.BETTER, stats.WORSE, stats.UNCLEAR, stats.TOO_FEW,
        stats.UNCLEAR, stats.BETTER, stats.NO_DATA
    ]  # fmt: skip


@pytest.mark.parametrize("shape", ["normal", "skewed", "failures"])
def test_simulated_coverage_and_false_verdicts(shape):
    from benchmarks.calibration import coverage, false_verdicts

    assert coverage(shape, 2000) >= 0.90
    assert false_verdicts(shape, 600) <= 0.06
