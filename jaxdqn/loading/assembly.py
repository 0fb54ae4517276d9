"""A Problem put together from a task and the user's functions, each checked and fingerprinted."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdqn.agent import shaping
from jaxdqn.agent.network import make_network
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.task import Task, for_training, with_values
from jaxdqn.errors import InputError
from jaxdqn.loading import conformance, user_code
from jaxdqn.settings.config import Settings
from jaxdqn.settings.values import is_reference
from jaxdqn.store.manifest import code_key


def assemble(
    s: Settings, raw: Task, traced: list[str], objects: dict[str, Any]
) -> tuple[Problem, dict[str, dict[str, str]]]:
    """The problem, and the fingerprints of the user's code in it. Nothing is compiled.

    `traced` names the env parameters that arrive as arrays.
    """
    conformance.check_task(s.env, raw)
    task, fingerprints = for_training(raw, s.history), {}
    values = {name: np.float32(s.env_params[name]) for name in traced}
    fixed = [name if name in traced else f"{name}={x}" for name, x in sorted(s.env_params.items())]
    variant = [s.env, s.observation, *fixed]

    def note(name: str, code: Any, use: Callable[[Any, Any], Any], *details: Any) -> None:
        """Fingerprint the `code` called `name` by what `use(code, params)` computes."""

        def fingerprint() -> dict[str, str]:
            return user_code.fingerprint(
                code, lambda values: use(code, with_values(raw.params, values)), values
            )

        with user_code.blame(f"{name}, with {', '.join(traced)} as arrays," if traced else name):
            first, again = fingerprint(), fingerprint()
        if first != again:
            raise InputError(
                f"{name} gives a different computation each time it is traced, so training would "
                "freeze one of them. Draw random numbers with jax.random and the key, not NumPy."
            )
        fingerprints[code_key(name, *variant, *details)] = first

    def sample(params: Any) -> shaping.Transition:
        key, action = jax.random.key(0), jnp.int32(0)
        state, _ = raw.reset(key, params)
        out = raw.step(key, state, action, params)
        return shaping.Transition(state, action, out.state, out.terminated, jnp.float32(0.5))

    def as_signal(f: Any, params: Any) -> Any:
        return f(sample(params).state, params)

    def as_shaping(f: Any, params: Any) -> Any:
        return f(sample(params), params)

    def checked(flag: str, name: str, f: Any, use: Callable[[Any, Any], Any]) -> Any:
        conformance.check_function(f"{flag} {name}", f, lambda: use(f, raw.params))
        if is_reference(name):
            note(name, f, use)
        return f

    def whole_env(_: Any, params: Any) -> Any:
        key = jax.random.key(0)
        state, obs = raw.reset(key, params)
        signals = [f(state, params) for f in raw.signals.values()]
        obs_range = np.asarray(0 if raw.obs_range is None else raw.obs_range, np.float32)
        out = raw.step(key, state, jnp.int32(0), params)
        return obs, out, signals, obs_range, raw.max_steps, raw.num_actions

    signals = [checked("--signal", *named, as_signal) for named in raw.signals.items()]
    if is_reference(s.env):
        note(s.env, user_code.load(s.env, objects), whole_env)
    if is_reference(s.signal):
        signals = [checked("--signal", s.signal, user_code.load(s.signal, objects), as_signal)]
    term = shaping.built_in(signals)
    if is_reference(s.shaping):
        own = user_code.load(s.shaping, objects)
        term = shaping.custom(checked("--shaping", s.shaping, own, as_shaping))

    module = None
    if s.network != "mlp":
        given, outputs = user_code.load(s.network, objects), task.num_actions + s.dueling
        module = conformance.checked_module(s.network, given, task.obs_shape, outputs)

        def as_network(*_: Any) -> Any:
            return module.init_with_output(jax.random.key(0), jnp.zeros((1, *task.obs_shape)))

        note(s.network, given, as_network, s.history, outputs)
    network = make_network(s, task.obs_shape, task.num_actions, module)
    return Problem(s, task, term, network), fingerprints
