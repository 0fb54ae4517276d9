"""Each built-in rule and optimiser against NumPy, in float64 and with gradients by hand."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

import jaxdqn
from jaxdqn.agent import learner
from jaxdqn.agent.replay.rows import Batch

LR, LR_END, REWARD_SCALE = 0.01, 0.2, 0.5


def forward(layers, obs, outputs, dueling):
    """Values [batch, actions, outputs], and the input of each layer."""
    inputs = [obs]
    for layer in layers.values():
        out = inputs[-1] @ layer["kernel"].T + layer["bias"]
        inputs.append(np.maximum(out, 0))
    out = out.reshape(len(obs), -1, outputs)
    q = out[:, -1:] + out[:, :-1] - out[:, :-1].mean(1, keepdims=True) if dueling else out
    return q, inputs[:-1]


def backward(layers, inputs, g, dueling):
    if dueling:
        g = np.hstack([g - g.mean(1, keepdims=True), g.sum(1, keepdims=True)])
    g, gradient = g.reshape(len(g), -1), {}
    for (name, layer), x in reversed(list(zip(layers.items(), inputs, strict=True))):
        gradient[name] = {"bias": g.sum(0), "kernel": g.T @ x}
        g = (g @ layer["kernel"]) * (x > 0)
    return gradient


def huber(error, kappa):
    return np.where(abs(error) <= kappa, error**2 / 2, kappa * (abs(error) - kappa / 2))


def regression(error, loss):
    """A rule's loss, its TD error, and the slope of the loss in the value learnt."""
    if loss == "huber":
        return huber(error, 1)[0], error[0], -np.clip(error, -1, 1)
    return error[0] ** 2 / 2, error[0], -error


def dqn(q, action, reward, discount, target, next_target, best, loss):
    return regression(reward + discount * next_target[best] - q, loss)


def munchausen(
    q, action, reward, discount, target, next_target, best, loss, alpha=0.9, tau=0.03, floor=-1
):
    """Equation 2 of the paper, with its expectation over the next actions."""
    bonus = alpha * np.clip(tau * log_softmax(target / tau)[action], floor, 0)
    future = softmax(next_target / tau) * (next_target - tau * log_softmax(next_target / tau))
    return regression(reward + bonus + discount * future.sum() - q, loss)


def quantile(q, action, reward, discount, target, next_target, best, loss, kappa=1):
    n, total, slope = len(q), 0, np.zeros(len(q))
    returns = reward + discount * next_target[best]
    for i in range(n):
        errors, level = returns - q[i], (2 * i + 1) / (2 * n)
        weight = np.where(errors < 0, 1 - level, level) / kappa
        total += np.mean(weight * huber(errors, kappa))
        slope[i] = -np.mean(weight * np.clip(errors, -kappa, kappa))
    return total, returns.mean() - q.mean(), slope


def adam(gradients, weights):
    """What the learning rate multiplies, after all the `gradients` so far."""

    def average(values, decay):
        return np.average(values, axis=0, weights=decay ** np.arange(len(values))[::-1])

    return average(gradients, 0.9) / (np.sqrt(average(gradients**2, 0.999)) + 1e-8)


def adamw(gradients, weights, weight_decay=0.01):
    return adam(gradients, weights) + weight_decay * weights


def rmsprop(gradients, weights, decay=0.99):
    square = 0
    for gradient in gradients:
        square = decay * square + (1 - decay) * gradient**2
    return gradients[-1] / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize(
    "rule, rule_param, optimizer, optimizer_param, settings",
    [
        (dqn, {}, adam, {}, {"double": False}),
        (dqn, {}, adamw, {"weight_decay": 3}, {"batch_size": 300}),  # in slices
        (
            dqn,
            {},
            adam,
            {},
            {"dueling": True, "loss": "huber", "grad_clip": 0.02, "hidden": "48x40"},
        ),
        (munchausen, {}, rmsprop, {}, {"double": False}),
        (munchausen, {"alpha": 0.5, "tau": 0.7, "floor": -0.8}, adamw, {}, {"loss": "huber"}),
        (quantile, {}, adam, {}, {"double": False}),
        (quantile, {"kappa": 0.3}, rmsprop, {"decay": 0.6}, {"dueling": True}),
    ],
)
def test_three_updates_match_numpy(rule, rule_param, optimizer, optimizer_param, settings):
    trainer = jaxdqn.make_trainer(
        rule=rule.__name__, optimizer=optimizer.__name__, lr=LR, lr_end=LR_END,
        param=rule_param | optimizer_param or None, reward_scale=REWARD_SCALE, scale_obs=False,
        **{"hidden": "8x8", "batch_size": 16, "dueling": False, "double": True} | settings,
    )  # fmt: skip
    problem, hyper, s, random = (
        trainer.problem,
        trainer.hyper,
        trainer.static,
        np.random.default_rng(0),
    )
    network, n, outputs = problem.network, s.batch_size, 16 if rule is quantile else 1
    limit = settings.get("grad_clip", np.inf)
    params, target = 0.4 * random.normal(size=(2, network.size)).astype("f")
    obs, next_obs = random.normal(size=(2, n, 2)).astype("f")
    action, reward = random.integers(3, size=n), 4 * random.normal(size=n).astype("f")
    discount, importance = random.choice([0, 0.9], n).astype("f"), random.random(n)

    @jax.jit
    def update(state, progress):
        weights = network.weights(state.target_params, state.target_scales)
        batch = Batch(obs, next_obs, None, None, action, reward, discount, None)
        values = network.outputs(weights, next_obs)
        given = batch, weights, values, importance, np.zeros(n, np.uint32)
        return learner.update(problem, state, *given, progress, hyper)

    def by_layer(params):
        return jax.tree.map(np.float64, jax.device_get(jax.jit(network.unflatten)(params)))

    def joined(layers):
        return np.concatenate([x.ravel() for x in jax.tree.leaves(layers)])

    state = jax.jit(lambda: learner.init(problem, jax.random.key(0), hyper))()
    state, gradients = state._replace(params=params, target_params=target), []
    now, after = (forward(by_layer(target), x, outputs, s.dueling)[0] for x in (obs, next_obs))
    for progress in (0.0, 0.5, 1.0):
        layers = by_layer(state.params)
        q, inputs = forward(layers, obs, outputs, s.dueling)
        chooser = forward(layers, next_obs, outputs, s.dueling)[0] if s.double else after
        losses, errors, slopes = np.zeros(n), np.zeros(n), np.zeros_like(q)
        for i, (a, best) in enumerate(zip(action, chooser.mean(2).argmax(1), strict=True)):
            seen = q[i, a], a, REWARD_SCALE * reward[i], discount[i], now[i], after[i], best
            losses[i], errors[i], slopes[i, a] = rule(*seen, s.loss, **rule_param)
        gradient = backward(layers, inputs, slopes * importance[:, None, None] / n, s.dueling)
        gradients.append(np.clip(joined(gradient), -limit, limit))
        direction = optimizer(np.array(gradients), joined(layers), **optimizer_param)
        expected = joined(layers) - np.interp(progress, [0, 1], [LR, LR * LR_END]) * direction

        state, info = update(state, progress)
        np.testing.assert_allclose(info.error, errors, atol=1e-4)
        np.testing.assert_allclose(info.loss, losses, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(info.q, q[range(n), action].mean(1), atol=1e-4)
        if optimizer is not rmsprop:  # Adam's step hides the size of the gradient
            mean = 0.1 * 0.9 ** np.arange(len(gradients))[::-1] @ gradients
            np.testing.assert_allclose(optax.tree.get(state.optimizer, "mu"), mean, atol=2e-5)
        # These optimisers turn the rounding error of a gradient of about zero into a whole step.
        clear = np.abs(gradients).max(axis=0) > 1e-4
        assert clear.mean() > 0.4
        found = joined(by_layer(state.params))
        np.testing.assert_allclose(found[clear], expected[clear], atol=1e-5)
