"""The audit of random small tasks, against policy iteration in float64."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxdqn
from jaxdqn.store.files import as_rows
from tests.data import worlds


def draw(seed):
    """A task with cycles, and a signal on its states."""
    random = np.random.default_rng(seed)
    n, actions = random.integers(3, 13), random.integers(2, 5)
    shape = n, actions, 1 if seed % 2 else random.integers(2, 4)
    chances = random.dirichlet(np.full(shape[2], 2), shape[:2]).astype(np.float32)
    targets, scale = random.integers(n, size=shape), 10 ** random.uniform(-6, 6)
    ends = (targets == n - 1) & (seed % 5 > 0)
    kinds = [targets == n - 1, -np.ones(shape), random.normal(size=shape)]
    kinds.append(random.normal(size=shape) * 10 ** random.uniform(-3, 3, shape))
    rewards = (scale * kinds[seed // 2 % 4]).astype(np.float32)
    starts = np.eye(n)[0] if seed % 3 else np.append(random.dirichlet(np.full(n - 1, 2)), 0)
    signal = random.normal(size=n).astype(np.float32)
    gamma = random.choice([0.5, 0.9, 0.99])
    coefs = [scale * 10 ** random.uniform(-3, 1), 10 ** random.uniform(-6, 6)]
    return (chances, targets, rewards, ends, starts), signal, gamma, coefs


def true_regret(tables, gamma, term):
    """That of the worst optimal policy under `term`, and the size of the task's values."""
    chances, targets, rewards, ends, starts = tables
    chances, n = chances / chances.sum(2, dtype=float, keepdims=True), len(starts)
    moves = gamma * np.einsum("sak,sakt->sat", chances * ~ends, np.eye(n)[targets])

    def gaps(reward):
        policy = reward.argmax(1)
        while True:
            values = np.linalg.solve(np.eye(n) - moves[range(n), policy], reward[range(n), policy])
            q = reward + moves @ values
            size = np.abs(values).max()
            if (q.max(1) <= values + 1e-13 * size).all():
                return np.where(values[:, None] - q > 1e-12 * size, values[:, None] - q, 0), values
            policy = np.where(q.max(1) > values + 1e-13 * size, q.argmax(1), policy)

    losses, values = gaps((chances * rewards).sum(2))
    allowed = gaps((chances * (rewards + term)).sum(2))[0] == 0
    return starts @ gaps(np.where(allowed, losses, -np.inf))[1], np.abs(values).max()


def verdicts(seed, out):
    tables, signal, gamma, coefs = draw(seed)
    env = worlds.tabular(*tables, 50, SIGNALS={"f": lambda s, p: jnp.asarray(signal)[s]})
    found = jaxdqn.run_audit(
        env=env, shaping=["bonus", "potential"], coef=coefs, gamma=gamma, out=out, quiet=True
    )
    for row in as_rows(found.table)[1:]:
        term = row["coef"] * signal[tables[1]].astype(float) * (row["shaping"] == "bonus")
        regret, size = true_regret(tables, gamma, term)
        where, verdict = (seed, row["shaping"], row["coef"], regret), row["verdict"]
        if not verdict.startswith("inconclusive"):
            slack = row["discounted_error"] + 1e-9 * size
            assert abs(row["discounted_regret"] - regret) <= slack, where
        if verdict == "preserves the optimum":
            assert regret <= 1e-9 * size, where
        elif verdict.startswith("preserves the optimum to within"):
            assert regret <= min(1.05 * float(verdict.split()[-1]), 0.002 * size), where
        elif not verdict.startswith("inconclusive"):
            assert regret > 0, where
        yield verdict.split()[0]


@pytest.mark.parametrize(
    "seeds",
    [
        range(6),
        *(pytest.param(range(i, i + 50), marks=pytest.mark.slow) for i in (6, 56, 106, 156)),
    ],
)
def test_no_verdict_is_wrong_and_few_are_inconclusive(seeds, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxdqn.jobs.auditing._store", lambda *_: None)  # pictures are slow
    found = [word for seed in seeds for word in verdicts(seed, tmp_path)]
    assert found.count("inconclusive:") <= 0.05 * len(found)
    assert 0.5 < found.count("preserves") / len(found) < 0.95
