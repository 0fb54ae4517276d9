"""A Problem put together from a task and the user's functions, each checked and fingerprinted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent import network
from jaxdqn.agent.inputs import Encoding
from jaxdqn.agent.learner import blank_sample
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Task, action_of, for_training, with_values
from jaxdqn.agent.types import Transition
from jaxdqn.errors import InputError
from jaxdqn.fast.compact import holds_bytes
from jaxdqn.fast.layout import WIDE
from jaxdqn.fast.tracing import reads
from jaxdqn.loading import modules, parameters, user_code
from jaxdqn.loading.fingerprints import Fingerprints
from jaxdqn.loading.functions import Bound
from jaxdqn.loading.seams import Seams
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Hyper
from jaxdqn.settings.shapes import BUILT_IN_NETWORKS
from jaxdqn.settings.values import is_reference


def assemble(
    s: Settings, raw: Task, traced: list[str], objects: dict[str, Any], adapts: bool
) -> tuple[Problem, Fingerprints]:
    """The problem, and the fingerprints of the user's code in it. Nothing is compiled.

    `traced` names the env parameters that arrive as arrays. `adapts` is false for runs that were
    stored with fixed scales.
    """
    task, notes = for_training(raw, s.history, observes_bytes(raw)), Fingerprints(s, raw, traced)
    seams = Seams(s, objects, notes, first_transition(task))
    shaping = seams.shaping()

    def whole_env(params: Any, hyper: Hyper) -> Any:
        key = jax.random.key(0)
        start = raw.reset(key, params)
        state = raw.own_state(start.state)
        mask = raw.legal and raw.legal(state, params)
        signals = [Bound("", f, "")(state, params, hyper) for f in raw.signals.values()]
        obs_range = np.asarray(0 if raw.obs_range is None else raw.obs_range, np.float32)
        out = raw.step(key, start.state, jnp.int32(0), params)
        return start, out, mask, signals, obs_range, raw.max_steps, raw.num_actions

    if is_reference(s.env):
        notes.note(s.env, user_code.load(s.env, objects), whole_env)

    rule, shape = seams.rule(task.num_actions)
    module, rows = None, network.rows(s.static, shape)
    encoding = Encoding.of(task, s.history, s.scale_obs, adapts, zooms=s.network == "mlp")
    if s.network == "conv" and (encoding.image is None or min(encoding.image[1:3]) < 2):
        raise InputError(
            f"--network conv needs a picture, [height, width] or [height, width, channels], and "
            f"--env {s.env} has observations of shape {task.obs_shape}."
        )
    if s.network not in BUILT_IN_NETWORKS:
        given = user_code.load(s.network, objects)
        module = own = modules.checked(s.network, given, encoding.module_shape, rows)

        def as_network(*_: Any) -> Any:
            key, x = jax.random.key(0), jnp.zeros((1, *encoding.module_shape))
            return own.apply(own.init(key), x, key)

        notes.note(s.network, given, as_network, key=[s.history, rows])
    made = network.make_network(s.static, encoding, shape, module)
    optimizer = seams.optimizer(made, [s.network, s.hidden, s.history, rows])
    needs = reads(rule, jax.eval_shape(lambda: blank_sample(shape)), notes.hyper)
    return Problem(s.static, task, made, shaping, rule, needs, optimizer, seams.admission()), notes


def observes_bytes(task: Task) -> bool:
    """Whether observations are wide, and bytes hold them in any state, with any real parameters."""
    key = jax.eval_shape(jax.random.key, 0)
    state, obs, _ = jax.eval_shape(lambda key: task.reset(key, task.params), key)
    if sum(leaf.size for leaf in jax.tree.leaves(obs)) <= WIDE:
        return False
    reals = {k: np.float32(0) for k, x in parameters.kinds_of(task.params).items() if x is float}

    def first(key: jax.Array, values: dict[str, Any]) -> Any:
        return task.reset(key, with_values(task.params, values)).obs

    def later(key: jax.Array, values: dict[str, Any], state: Any, action: jax.Array) -> Any:
        return task.step(key, state, action, with_values(task.params, values)).obs

    try:
        return holds_bytes(first, key, reals) and holds_bytes(later, key, reals, state, np.int32(0))
    except Exception:  # the task needs some parameter as a plain number
        return False


def first_transition(task: Task) -> Transition:
    """The shapes of what a shaping is given."""

    def first() -> Transition:
        key, action, half = jax.random.key(0), jnp.int32(0), jnp.float32(0.5)
        state = task.reset(key, task.params).state
        out = task.step(key, state, action, task.params)
        before, after = task.own_state(state), task.own_state(out.state)
        return Transition(
            before, action_of(task.actions, action), after, out.terminated, half, half
        )

    return jax.eval_shape(first)
