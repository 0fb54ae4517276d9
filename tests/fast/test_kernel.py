"""A function compiled as one kernel, against the same function compiled as usual."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import jaxdqn
from jaxdqn.agent.replay import prioritized
from jaxdqn.fast import kernel, tracing, xla
from jaxdqn.fast.batching import apart, lockstep
from jaxdqn.fast.layers import affine, relu, wide_affine
from tests.helpers import sweep, tree_order

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the kernel is for a CPU")


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.delenv("JAXDQN_KERNEL", raising=False)


def test_this_release_of_jax_is_one_that_gets_the_kernel():
    assert xla.tested(), (
        f"JAX {jax.__version__} gets no kernel, and trains more slowly. Add it to RELEASES in "
        'jaxdqn/fast/xla.py, and keep it there if `pytest -m "" tests/fast` then passes.'
    )


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def compiled(function, *args, donate=()):
    program, options, _ = kernel.for_cpu(function, *args)
    return jax.jit(program, donate_argnums=donate, compiler_options=options).lower(*args).compile()


def launches(program):
    """What the runtime has to start."""
    entry = program.as_text().split("ENTRY")[1]
    return [kind for kind in ("xla_cpu_small_call", " while(", " dot(") if kind in entry]


def in_a_kernel(function, *args):
    program = compiled(function, *args)
    assert launches(program) == ["xla_cpu_small_call"]
    return program(*args)


def assert_close(actual, expected, tolerance=1e-5):
    pairs = zip(*map(jax.tree.leaves_with_path, (actual, expected)), strict=True)
    for (path, a), (_, b) in pairs:
        assert a.dtype == b.dtype
        exact = not jnp.issubdtype(a.dtype, jnp.floating)
        slack = 0 if exact else tolerance
        np.testing.assert_allclose(a, b, rtol=slack, atol=slack, err_msg=str(path))


# From 0.12 a search is one opaque operation, which can hide a sort, and so gets no kernel.
SIDES = ("left", "right") if jax.__version_info__ < (0, 12) else ()


def everything(x, n, unused):
    """[5, 19] floats and integers."""
    key = jax.random.fold_in(jax.random.key(n[0, 0]), 1)
    unary = (
        "abs arccos arcsin arctan ceil cos cosh exp expm1 floor isfinite log log1p negative round "
        "sign sin sinh sqrt square tan tanh copy flip transpose cumsum argmax argmin max min prod"
    )
    binary = "add subtract multiply minimum maximum fmod equal not_equal less less_equal greater"
    bits = "bitwise_and bitwise_or bitwise_xor left_shift right_shift greater_equal floor_divide"
    return {
        **{name: getattr(jnp, name)(x) for name in unary.split()},
        **{name: [getattr(jnp, name)(y, y[::-1]) for y in (x, n)] for name in binary.split()},
        **{name: getattr(jnp, name)(n, n[::-1]) for name in bits.split()},
        "special": [f(x) for f in (special.erf, special.erfc, lax.logistic, lax.rsqrt)],
        "pairs": [f(x, x[::-1]) for f in (jnp.arctan2, jnp.power, jnp.nextafter, jnp.divide)],
        "words": [lax.mulhi(n << 20, n << 15), lax.shift_right_logical(-n, n), ~n, x**3],
        "types": [lax.bitcast_convert_type(x, jnp.int32), n.astype(jnp.uint8)],
        "limits": [lax.clamp(0.0, x, 1.0), lax.stop_gradient(x)],
        "sums": [(x > 1).any(0), (x < 1).all(1), x.sum(0), x.sum(1), n.sum(), n @ n.T, x @ x.T],
        "shapes": [jnp.tile(x, 2), jnp.stack(jnp.unstack(x)[::2]), *jnp.split(x, [2]), x[1, ::3]],
        "joins": [jnp.hstack([x, x]), lax.pad(x, 1.0, [(1, -1, 1), (-2, 0, 0)]), x.reshape(19, 5)],
        "places": [x[n[0] % 5, n[1]], x[n[0, 0] % 5]],
        "patch": lax.dynamic_update_slice(x, x[:2, :2], n[0, :2]),
        "counting": jnp.arange(19) * n,
        "search": [jnp.searchsorted(jnp.arange(-9, 9) / 4, x, side) for side in SIDES],
        "writes": [x.at[n[0, 0] % 5].set(1), x.at[0, n[0]].add(x[1])],
        "changes": [getattr(x.at[0, n[0]], f)(x[1]) for f in ("subtract", "mul", "min", "max")],
        "random": [jax.random.normal(k, (9,)) for k in jax.random.split(key)],
        "choice": [jax.random.categorical(key, x), jax.random.randint(key, (3,), 0, 7)],
        "keys": jax.random.key_data(jax.random.wrap_key_data(jax.random.key_data(key))),
        "branch": lax.switch(n[0, 1] % 3, [jnp.negative, jnp.square, lambda _: x], x),
        "loops": lax.while_loop(lambda y: y < 50, lambda y: 2 * y, n[0, 0]),
        "scan": lax.scan(lambda total, row: (total + row, total), x[0], x),
        "own": [apart(x), lockstep(n[0, 0]), relu(x), affine(x.T, x[0], x, x.T)],
        "gradient": jax.grad(lambda y: (y * y + y).sum())(x),
    }  # fmt: skip


def test_every_allowed_operation_is_compiled_rightly():
    args = normal(5, 19), np.arange(95, dtype=np.int32).reshape(5, 19) * 7 % 18 + 1, normal(3)
    used = {e.primitive.name for e in tracing.equations(jax.make_jaxpr(everything)(*args).jaxpr)}
    # Some releases of JAX reach no primitive for these.
    assert kernel.OPERATIONS - used <= {"stack", "unstack", "tile", "le_to", "lt_to"}
    assert_close(in_a_kernel(everything, *args), jax.jit(everything)(*args))


def test_inputs_may_be_unused_empty_or_optimised_away():
    table = normal(5000)

    def function(x, index, unused, empty, dead):
        return jnp.concatenate([x, empty, jnp.full(2, dead)[:0]]) * jnp.asarray(table)[index], x

    args = normal(4), np.int32(4321), normal(2), normal(0), np.float32(1)
    assert_close(in_a_kernel(function, *args), (args[0] * table[4321], args[0]))


PRODUCTS = [
    ("ik,kj->ij", (32, 32), (32, 128)),
    ("ik,kj->ij", (33, 37), (37, 125)),  # leftovers on each side of a tile
    ("ik,kj->ij", (70, 9), (9, 23)),
    ("ik,kj->ij", (3, 300), (300, 7)),
    ("ik,kj->ij", (6, 5), (5, 390)),
    ("ki,jk->ij", (20, 65), (50, 20)),
    ("ik,kj->ij", (40, 3), (3, 40)),
    ("abk,kc->abc", (2, 7, 6), (6, 5)),
    ("akb,bck->ac", (5, 3, 4), (4, 6, 3)),
    ("bik,bk->bi", (16, 4, 4), (16, 4)),
    ("ik,k->i", (200, 300), (300,)),
    ("i,j->ij", (5,), (6,)),
]


def test_products_of_any_shape():
    def products(pairs, einsum=jnp.einsum):
        return [einsum(spec, *pair) for (spec, *_), pair in zip(PRODUCTS, pairs, strict=True)]

    pairs = [(normal(*a), normal(*b)) for _, a, b in PRODUCTS]
    assert_close(in_a_kernel(products, pairs), products(pairs, np.einsum), 1e-4)


@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_scatters_with_repeats_batches_and_indices_out_of_range(mode):
    def writes(x, i):
        return [
            x.at[i[0]].set(2, mode=mode),
            x.at[:, i[0]].add(x[:, :4], mode=mode),
            x.at[i, 1:3, i[::-1]].add(1, mode=mode),
            x.at[i[:0]].set(5, mode=mode),
            jax.vmap(lambda y, j: y.at[j[0], j[1]].set(-1, mode=mode))(x[:3], i),
            jax.vmap(lambda y, j: y.at[j].add(y[:4], mode=mode), (1, 0), 2)(x[:, :3], i),
        ]

    args = normal(6, 5, 4), np.array([[0, 9, 2, 2], [4, -1, 5, 1], [3, 3, -20, 6]], np.int32)
    assert_close(in_a_kernel(writes, *args), jax.jit(writes)(*args))


def test_a_sum_tree_draws_the_slots_that_a_cumulative_sum_does():
    def drawn(slots, priorities, shares):
        tree = prioritized.assign(prioritized.empty_tree(5000), slots, priorities)
        return prioritized.find(tree, shares)[0]

    slots = np.random.default_rng(0).permutation(5000)[:200].astype(np.int32)
    priorities = np.float32(1 + slots % 7)  # whole numbers, so that no sum is rounded
    total, masses = priorities.sum(), np.arange(0, priorities.sum(), 4, np.float32) + 0.5
    order = tree_order(5000)
    expected = order[np.bincount(slots, priorities, 5000)[order].cumsum().searchsorted(masses)]
    np.testing.assert_array_equal(in_a_kernel(drawn, slots, priorities, masses / total), expected)


@pytest.mark.parametrize(
    "function",
    [
        jnp.sort,
        lambda x: x @ x,
        lambda x: jnp.asarray(x).at[jnp.array([1, 5])].apply(lambda y: 3 * y + 1),
        lambda x: x.astype(jnp.bfloat16) * 2,
        lambda x: lax.scan(lambda c, row: (c, jnp.sort(row)), 0, x)[1],
        lambda x: jax.pure_callback(np.negative, x, x),
    ],
)
def test_what_does_not_suit_a_kernel_is_compiled_as_usual(function):
    program = compiled(function, x := normal(128, 128))
    assert "xla_cpu_small_call" not in launches(program)
    np.testing.assert_allclose(*map(np.float32, (program(x), function(x))), atol=1e-4)


def test_other_releases_and_the_switch_get_no_kernel(monkeypatch):
    jaxpr = jax.make_jaxpr(jnp.sin)(1.0).jaxpr
    assert not kernel.obstacle(jaxpr)
    with monkeypatch.context() as patch:
        patch.setenv("JAXDQN_KERNEL", "0")
        assert "JAXDQN_KERNEL" in kernel.obstacle(jaxpr)
    monkeypatch.setattr(jax, "__version_info__", (0, 99, 0))
    assert "not been tested" in kernel.obstacle(jaxpr)


def test_a_wide_layer_and_its_gradients_are_the_usual_ones():
    def both(layer):
        def f(kernel, bias, x):
            return jnp.sin(layer(kernel, bias, x.T, lax.stop_gradient(x))).sum()

        return jax.value_and_grad(f, (0, 1, 2))

    args = normal(9, 300) / 20, normal(9), normal(20, 300)
    plain = both(lambda kernel, bias, x, _: kernel @ x + bias[:, None])(*args)
    assert_close(in_a_kernel(both(wide_affine), *args), plain, 1e-4)


def test_a_users_loop_gets_the_kernel_in_one_call_or_is_told_why_not():
    trainer = jaxdqn.make_trainer(steps=1600, evals=2, eval_episodes=2, buffer_size=800, lr=1e-4)
    state, train = trainer.init(jax.random.key(0), trainer.hyper), jaxdqn.jit(trainer.train, 0)
    for _ in range(2):
        state, metrics = train(state, trainer.hyper)
    assert train.obstacle == "" and metrics["step"] == 1600 and metrics["td_loss"] > 0
    ordered = jaxdqn.jit(jnp.sort)
    assert ordered(np.array([2.0, 1.0])).tolist() == [1, 2] and "sort" in ordered.obstacle
    assert jax.vmap(ordered)(np.eye(2)).tolist() == [[0, 1]] * 2 and "within" in ordered.obstacle


def test_a_sweep_says_why_it_is_not_one_kernel_and_records_it(tmp_path, capsys):
    assert sweep(tmp_path / "a", quiet=False).manifest.compiled_as == ["one kernel"]
    assert "one kernel" not in capsys.readouterr().out

    def middle(t, params):
        return jnp.sort(jnp.stack([*t.state, *t.next_state]))[1]

    results = sweep(tmp_path / "b", shaping=middle, quiet=False)
    assert results.manifest.compiled_as == ["not one kernel: it uses the operation sort"]
    assert capsys.readouterr().out.count("not compiled as one kernel, since it uses") == 1


ADAPTIVE = {"explore": "ladder", "reward_scale": "auto", "cut_returns": True, "dueling": True}


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": "40x12", "num_envs": 150, "buffer_size": 100_000, "double": True},
        pytest.param({"num_envs": 1, "buffer_size": 300, "n_step": 1}, marks=pytest.mark.slow),
        # With equal priorities, since rounding a sum of others can change which slot is drawn.
        pytest.param(
            {"replay": "prioritized", "priority_alpha": 0, "history": 3, "batch_size": 200},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"replay": "best", "env": "pendulum", "dueling": True}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"rule": "munchausen", "optimizer": "adamw", "hidden": "16"}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"rule": "quantile", "optimizer": "rmsprop", "hidden": "16"}, marks=pytest.mark.slow
        ),
        pytest.param({"env": "Catch-bsuite", "hidden": "16", "history": 3}, marks=pytest.mark.slow),
        pytest.param(
            ADAPTIVE | {"env": "pendulum", "observation": "angle"}, marks=pytest.mark.slow
        ),
    ],
)
def test_training_is_one_kernel_with_the_usual_result_and_no_copy_of_replay(settings):
    base = {"env": "mountain_car", "num_envs": 7, "buffer_size": 50_000, "batch_size": 20}
    base |= {
        "lr": 1e-4,
        "lr_end": 0.02,
        "warmup": 1,
        "evals": 2,
        "eval_episodes": 2,
        "target_period": 40,
    }
    # Where values nearly tie, rounding can change a greedy action, so what shapes them is pinned.
    base |= {"tuned": False, "hidden": "32x32", "double": False, "dueling": False, "n_step": 4}
    if settings.get("explore") != "ladder":
        base |= {"reward_scale": 0.1, "hold": 30, "eps_end": 0.002, "eps_fraction": 0.4}
        base |= {"cut_returns": False} if settings.get("n_step") != 1 else {}
    settings = base | settings
    trainer = jaxdqn.make_trainer(**settings, steps=310 * settings["num_envs"])
    state = jax.device_get(jax.jit(trainer.init)(jax.random.key(0), trainer.hyper))
    args = state, trainer.hyper, np.int32(310)
    program, expected = compiled(trainer.advance, *args, donate=0), jax.jit(trainer.advance)(*args)
    assert launches(program) == ["xla_cpu_small_call"]
    if settings["buffer_size"] > 10_000:
        assert program.memory_analysis().temp_size_in_bytes < state.agent.replay.rows.numbers.nbytes
    assert expected.agent.learner.updates > 0
    assert_close(program(*args), expected, 2e-3)


@pytest.mark.parametrize(
    "before, during",
    [
        ("", xla.TILE_FLAG),
        ("--xla_dump_to=x", f"--xla_dump_to=x {xla.TILE_FLAG}"),
        (xla.TILE_FLAG, xla.TILE_FLAG),
        ("--xla_backend_extra_options=a=1", "--xla_backend_extra_options=a=1"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_the_users_flags_are_kept(monkeypatch, before, during):
    monkeypatch.setenv("XLA_FLAGS", before)
    with xla.preferred_tile():
        assert os.environ["XLA_FLAGS"] == during
    assert os.environ["XLA_FLAGS"] == before


DIGEST = """
import hashlib
from tests.fast.test_kernel import *
test_products_of_any_shape()
product = in_a_kernel(jnp.matmul, normal(33, 37), normal(37, 125))
print(hashlib.sha256(product.tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_the_tile_changes_no_bit(pytestconfig):
    def digest(flags):
        env, command = os.environ | {"XLA_FLAGS": flags}, [sys.executable, "-c", DIGEST]
        return subprocess.check_output(command, env=env, cwd=pytestconfig.rootpath)

    assert digest("") == digest(xla.TILE_FLAG)
