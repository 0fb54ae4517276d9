"""Published packages, from the extra `suites`."""

import importlib
import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import jaxdqn
from jaxdqn.loading.survey import random_play
from tests.helpers import ROOT, sweep

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("package", "name", "lead"),
    [("pgx", "pgx_tic_tac_toe", 0.3), ("jumanji", "jumanji_knapsack", 0.2)],
)
def test_an_example_is_never_illegal_and_beats_random_legal_play(tmp_path, package, name, lead):
    pytest.importorskip(package)
    assert len((ROOT / "examples" / f"{name}.py").read_text("utf-8").splitlines()) < 30
    example = importlib.import_module(f"examples.{name}")

    def step(key, state, action, params):  # an illegal action shows in any mean return
        after, reward, ended = example.step(key, state, action, params)
        return after, jnp.where(example.legal(state, params)[action], reward, -1e9), ended

    env = SimpleNamespace(**vars(example) | {"step": step})
    results = sweep(tmp_path, env=env, seeds=1, steps=48_000, buffer_size=24_000, test_episodes=256)
    curves = results.curves()
    assert min(curves["return"].min(), curves["train_return"].min()) >= -1

    task = results.builder(results.settings(0)).problem(results.settings(0)).task
    paid = jax.jit(
        lambda: random_play(
            task, task.params, task.max_steps, lambda _, a, out, on: out.reward * on
        )
    )()
    assert results.runs()["kept_return"][0] > paid.sum(axis=0).mean() + lead


class NoTextures:
    """Craftax's first import takes minutes to draw textures, which its symbolic env never reads."""

    def __getitem__(self, size):
        return {"full_map_block_textures": SimpleNamespace(shape=(17, 7 * size, 9 * size, 3))}


def test_craftax_classic_trains(tmp_path, monkeypatch):
    util, exists = pytest.importorskip("craftax.environment_base.util"), os.path.exists
    with monkeypatch.context() as patch:
        patch.setattr(util, "load_compressed_pickle", lambda path: NoTextures())
        patch.setattr(os.path, "exists", lambda path: str(path).endswith(".pbz2") or exists(path))
        envs = importlib.import_module("craftax.craftax_classic.envs.craftax_symbolic_env")
    tiny = {"steps": 256, "warmup": 64, "num_envs": 4, "evals": 1, "buffer_size": 256}
    results = jaxdqn.run(
        env=envs.CraftaxClassicSymbolicEnvNoAutoReset(),
        out=tmp_path,
        seeds=1,
        eval_episodes=4,
        test_episodes=4,
        report=False,
        quiet=True,
        **tiny,
    )
    assert results.runs()["status"][0] == "ok" and results.curves()["td_loss"][-1] > 0
