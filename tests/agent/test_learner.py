import jax
import numpy as np
import pytest

import jaxdqn
from jaxdqn.agent import learner
from jaxdqn.agent.experience import Batch


def forward(params, obs, widths, dueling):
    """Q-values and what the backward pass needs, in float64."""
    layers, inputs = [], [obs]
    for i, width in enumerate(widths):
        size = inputs[-1].shape[1]
        bias, kernel, params = np.split(params, [width, width * (1 + size)])
        layers.append(kernel.reshape(width, size))
        out = inputs[-1] @ layers[-1].T + bias
        inputs.append(out if i == len(widths) - 1 else np.maximum(out, 0))
    out = inputs.pop()
    q = out[:, -1:] + out[:, :-1] - out[:, :-1].mean(1, keepdims=True) if dueling else out
    return q, layers, inputs


@pytest.mark.parametrize(
    "double, dueling, loss, clip, hidden, n",
    [
        (False, False, "squared", 0, (8, 8), 16),
        (True, True, "huber", 0.02, (48, 40), 16),
        (True, False, "squared", 0, (8, 8), 300),  # in slices
    ],
)
def test_two_updates_match_numpy(double, dueling, loss, clip, hidden, n):
    trainer = jaxdqn.make_trainer(
        double=double, dueling=dueling, loss=loss, grad_clip=clip, batch_size=n,
        hidden="x".join(map(str, hidden)),
    )  # fmt: skip
    problem, widths, random = trainer.problem, (*hidden, 3 + dueling), np.random.default_rng(0)
    params, target = 0.4 * random.normal(size=(2, problem.network.size))
    obs, next_obs = random.normal(size=(2, n, 2))
    action, reward = random.integers(3, size=n), 2 * random.normal(size=n)
    discount, importance = random.choice([0, 0.9], n), random.random(n)

    @jax.jit
    def update(state):
        weights = problem.network.unflatten(state.target_params)
        values = learner.target_values(problem, weights, next_obs.astype("f"))
        batch = Batch(*(x.astype("f") for x in (obs, next_obs, action, reward, discount)), None)
        return learner.update(problem, state, batch, values, importance, 0.01, True, trainer.hyper)

    state = jax.jit(lambda: learner.init(problem, jax.random.key(0)))()
    state = state._replace(params=params.astype("f"), target_params=target.astype("f"))
    mean = square = 0
    for t in (1, 2):
        q, layers, inputs = forward(params, obs, widths, dueling)
        next_q = forward(target, next_obs, widths, dueling)[0]
        chooser = forward(params, next_obs, widths, dueling)[0] if double else next_q
        error = reward + discount * next_q[range(n), chooser.argmax(1)] - q[range(n), action]
        slope = -importance * (np.clip(error, -1, 1) if loss == "huber" else error) / n
        g = np.eye(3)[action] * slope[:, None]
        if dueling:
            g = np.hstack([g - g.mean(1, keepdims=True), g.sum(1, keepdims=True)])
        pieces = []
        for kernel, x in zip(layers[::-1], inputs[::-1], strict=True):
            pieces = [g.sum(0), (g.T @ x).ravel(), *pieces]
            g = (g @ kernel) * (x > 0)
        gradient = np.clip(np.concatenate(pieces), -(clip or np.inf), clip or np.inf)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = 0.01 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        params = params - step

        state, td_error = update(state)
        np.testing.assert_allclose(td_error, error, atol=2e-3)
        np.testing.assert_allclose(state.adam.mu, mean, atol=2e-5)
        # Adam turns the rounding error of a gradient that is exactly zero into a whole step.
        moved = np.abs(mean) > 1e-6
        np.testing.assert_allclose(state.params[moved], params[moved], atol=1e-4)
        params = np.where(moved, params, state.params)
