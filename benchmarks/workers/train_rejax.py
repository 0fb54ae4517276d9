"""Train rejax's DQN, PQN or PPO as the JSON argument says, and print its timings."""

import json
import runpy
import sys
import time
from typing import Any

import jax
import numpy as np
from flax import linen as nn


def own_network(reference: str) -> Any:
    """rejax's Q-network with the layers of `file.py:name`."""
    from rejax.networks import DiscreteQNetwork

    path, _, name = reference.rpartition(":")
    layers = runpy.run_path(path)[name]

    class Own(DiscreteQNetwork):
        @nn.compact
        def __call__(self, obs: jax.Array) -> jax.Array:
            return layers(self.action_dim)(obs)

    return Own


def main(job: dict[str, Any]) -> None:
    runs, devices = job["runs"], min(job["cores"], job["runs"])
    if job["arrangement"] != "vmap":
        jax.config.update("jax_num_cpu_devices", devices)

    import rejax
    from rejax.evaluate import evaluate
    from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

    def score(algo: Any, state: Any, key: jax.Array) -> jax.Array:
        limit, episodes = algo.env_params.max_steps_in_episode, job["eval_episodes"]
        played = evaluate(algo.make_act(state), key, algo.env, algo.env_params, episodes, limit)
        return played[1].mean()

    kind, config = job.get("algorithm", "DQN"), job["config"] | {"skip_initial_evaluation": True}
    layers = {"hidden_layer_sizes": tuple(job["hidden"])}
    if kind == "PPO":
        algo = rejax.PPO.create(agent_kwargs=layers | {"activation": "tanh"}, **config)
    else:  # these two fix their layers at 64×64
        algo = getattr(rejax, kind).create(**config | ({"polyak": 0.0} if kind == "DQN" else {}))
        network = own_network(job["network"]) if "network" in job else DiscreteQNetwork
        activation = nn.relu if kind == "DQN" else algo.agent.activation
        agent = EpsilonGreedyPolicy(network)(
            **layers, action_dim=algo.action_dim, activation=activation
        )
        algo = algo.replace(agent=agent)
    algo = algo.replace(eval_callback=score)

    def train(key: jax.Array) -> tuple[Any, jax.Array]:
        state, curve = algo.train(key)
        return (state.actor_ts if kind == "PPO" else state.q_ts).params, curve

    keys = jax.random.split(jax.random.PRNGKey(job.get("seed", 0)), runs)
    if job["arrangement"] == "vmap":
        program = jax.jit(jax.vmap(train))
    else:
        keys = keys.reshape(devices, -1, 2)
        on_one_core = {"pmap": jax.vmap(train), "map": lambda keys: jax.lax.map(train, keys)}
        program = jax.pmap(on_one_core[job["arrangement"]])

    started = time.perf_counter()
    compiled = program.lower(keys).compile()
    compile_s, train_s = time.perf_counter() - started, []
    for _ in range(job["repeats"]):
        started = time.perf_counter()
        _, curves = jax.block_until_ready(compiled(keys))
        train_s.append(time.perf_counter() - started)
    best = np.asarray(curves).reshape(runs, -1).max(axis=1).tolist()
    print(
        json.dumps(
            {"compile_s": compile_s, "train_s": train_s, "best": best, "jax": jax.__version__}
        )
    )


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
