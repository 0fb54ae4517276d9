"""The user's own shaping, rule, optimiser and admission rule, and --param."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import optax
import pytest

import jaxdqn
from jaxdqn import InputError
from jaxdqn.agent import rules
from jaxdqn.loading.builder import prepare
from jaxdqn.views import verdicts
from tests.helpers import ROOT, TINY, assert_same_runs, command, flags, sweep

HEADER = "import jax, jax.numpy as jnp, numpy as np, optax, jaxdqn\n"
IDEAS = """
def terms(transition, params, *, speed=0.0, until=1.0):
    return speed * jnp.abs(transition.next_state.velocity) * (transition.progress < until)

def plain(transition, params, *, speed=0.0):
    return speed * jnp.abs(transition.next_state.velocity)

class Noisy:
    def init(self, params):
        return {"key": jax.random.key(0), "steps": 0}

    def apply(self, memory, transitions, params):
        key, own = jax.random.split(memory["key"])
        noise = jax.random.uniform(own, transitions.action.shape)
        return {"key": key, "steps": memory["steps"] + 1}, noise / (memory["steps"] + 1.5)

class Alternate:
    def init(self):
        return 0

    def apply(self, seen, episode):
        return seen + 1, seen % 2 == 0

def jittery(learning_rate):
    return optax.chain(optax.add_noise(1e-4, 0.55, jax.random.key(1)), optax.adam(learning_rate))

def rule(s):
    return s.reward + 0.875 * s.discount * s.next_value - s.q

def never(episode):
    return episode.chance < 0

ready = optax.adam(1e-3)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """mine.py, in the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(HEADER + IDEAS)
    return Path("mine.py")


def planned(**settings):
    return prepare(jaxdqn.Config(env="mountain_car", **TINY | settings))


def final(results, run):
    return results.stored(run, "final").params


def test_params_are_traced_axes_with_columns(mine):
    study = {"shaping": "mine.py:terms", "param": {"speed": [0, 30], "until": [0, 0.5, 1]}}
    grid, builder = planned(**study)
    assert len({builder.program_key(c) for c in grid.combinations}) == 1

    results = sweep("out", seeds=1, baseline="param.speed=0", **study)
    runs = results.runs()
    run = dict(
        zip(zip(runs["param.speed"], runs["param.until"], strict=True), runs["run"], strict=True)
    )
    np.testing.assert_array_equal(final(results, run[0, 1]), final(results, run[30, 0]))
    assert "param.speed" in Path("out/summary.csv").read_text().splitlines()[0]
    pairs = set(zip(*(results.compare()[k] for k in ("label", "baseline")), strict=True))
    assert ("param.speed=30 param.until=0.5", "param.speed=0 param.until=0.5") in pairs

    # Progress passes a half at the middle of the run: the second of four evaluations.
    curves = results.curves()
    half, whole = (curves["mean_q"][curves["run"] == run[30, until]] for until in (0.5, 1))
    assert half[1] == whole[1] and half[3] < whole[3]

    assert_same_runs(results, jaxdqn.run(config="out/repeat.toml", out="out", report=False))
    study["param"]["speed"].append(10)
    grown = sweep("out", seeds=1, **study)
    assert grown.runs()["param.speed"].tolist() == [*runs["param.speed"], 10, 10, 10]


def test_a_param_applies_only_to_functions_that_take_it(mine):
    study, _ = planned(rule=["dqn", "munchausen"], param={"tau": [0.01, 0.1]})
    assert [c.params for c in study.combinations] == [{}, {"tau": 0.01}, {"tau": 0.1}]
    study, _ = planned(shaping="mine.py:plain", case=[{}, {"param": {"speed": 3}}])
    assert study.axes == ["param.speed"]


def test_a_new_built_in_rule_needs_only_its_entry(monkeypatch):
    monkeypatch.setitem(rules.RULES, "newest", jaxdqn.Rule(lambda s, *, k=1.0: k * s.reward - s.q))
    assert planned(rule="newest", param={"k": 2})[0].combinations[0].params == {"k": 2}


@pytest.mark.parametrize(
    "name", ["dqn", *(pytest.param(x, marks=pytest.mark.slow) for x in ("munchausen", "quantile"))]
)
def test_a_copy_of_a_built_in_rule_gives_the_same_results(tmp_path, name):
    source = inspect.getsource(getattr(rules, name))
    made = f"copy = jaxdqn.Rule({name}, {rules.RULES[name].outputs})"
    (tmp_path / "copy.py").write_text(f"{HEADER}from jaxdqn import Sample\n{source}\n{made}\n")
    results = sweep(tmp_path / "out", seeds=1, rule=[name, f"{tmp_path}/copy.py:copy"])
    np.testing.assert_array_equal(final(results, 0), final(results, 1))
    assert not np.array_equal(final(results, 0), results.stored(0, 0).params)


MEMORY = "class f:\n def init(params): return {}\n def apply(m, t, params): {}"
MISTAKES = [  # the setting, its code, the line to blame, and the advice
    ("shaping", "def f(t, p):\n return t.state.speed", 2, "It has position, velocity.$"),
    ("shaping", "def f(t, p):\n return t.velocity", 2, "belongs in --signal"),
    ("shaping", "def f(t):\n return 0", 1, r"A shaping is f\(transition, params\)"),
    ("shaping", "def f(t, p, *, k):\n return k", 1, "give --param k=NUMBER"),
    ("shaping", "def f(t, p):\n return 1 if t.progress < 1 else 0", 2, "jnp.where"),
    ("shaping", MEMORY.format(0, "return m + 0.5, t.action"), 3, "int32 .* but float32"),
    ("shaping", MEMORY.format(0, "return m, 1.0"), 3, "a term for each"),
    ("shaping", MEMORY.format(0, "return m"), 3, "two things"),
    ("shaping", MEMORY.format("{}", "m[t.action] = 1"), 3, "table in an array"),
    ("shaping", MEMORY.format("jnp.ones(16)", "return m, m * t.action"), 3, "any number of env"),
    ("rule", "def f(s):\n return s.rewards - s.q", 2, "Sample has q, q_values"),
    ("rule", "def f(s):\n return s.reward - s.q_values", 1, "one real number"),
    ("rule", "def f(s):\n return jax.lax.stop_gradient(s.q)", 1, "nothing would be learnt"),
    ("rule", "def f(s):\n return np.exp(s.q)", 2, "use jax.numpy"),
    ("optimizer", "def f():\n return optax.adam(1)", 1, r"f\(learning_rate\)"),
    ("optimizer", "def f(rate):\n return optax.adam", 1, "returned function"),
    ("optimizer", "def f(rate):\n return optax.lbfgs(rate)", 1, "needs only the gradients"),
    ("replay", "def f(e):\n return e.true_return", 1, "one bool"),
    ("replay", "def f(e):\n return e.terminated and e.steps > 9", 2, r"&, \| and ~"),
]


@pytest.mark.parametrize(("setting", "code", "line", "advice"), MISTAKES)
def test_a_mistake_names_its_line_and_gives_advice(mine, setting, code, line, advice):
    mine.write_text(HEADER + code)
    with pytest.raises(InputError, match=advice) as caught:
        planned(**{setting: "mine.py:f"})
    assert re.search(rf"mine\.py, line {line + 1}\b", str(caught.value))


def test_a_param_is_blamed_only_where_it_is_the_cause(mine):
    for body, blamed in [
        ("jnp.ones(k).sum()", True),
        ("1 if k else 0", True),
        ("k if t.terminated else 0", False),
    ]:
        mine.write_text(f"{HEADER}def f(t, p, *, k=2):\n return {body}")
        with pytest.raises(InputError, match="line 3") as caught:
            planned(shaping="mine.py:f", param={"k": 3})
        assert ("--param k is traced" in str(caught.value)) == blamed


def test_a_memory_kept_in_self_is_refused():
    class Counting:
        def init(self, params):
            self.count = 0

        def apply(self, memory, transitions, params):
            self.count += 1
            return memory, transitions.action / self.count

    with pytest.raises(InputError, match="not in a global or in self"):
        planned(shaping=Counting)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shaping": "mine.py:plain", "param": {"sped": 1}}, "did you mean 'speed'"),
        ({"shaping": "mine.py:plain", "env_param": {"speed": 1}}, "set it with --param"),
        ({"param": {"speed": 1}}, "after a star"),
        ({"param": {"force": 1}}, "set it with --env-param"),
        ({"param": {"lr": 1}}, "the setting is --lr"),
        ({"baseline": "speed=1"}, "write param.speed"),
        ({"rule": "mine.py"}, "add :name"),
        ({"optimizer": "sgd"}, "optax:NAME"),
        ({"optimizer": "mine.py:ready", "lr": [0.1, 0.2]}, "--lr has no effect"),
        ({"rule": "quantile", "loss": ["huber", "squared"]}, "a loss of its own"),
    ],
)
def test_a_misplaced_setting_is_named(mine, settings, message):
    with pytest.raises(InputError, match=message):
        planned(**settings)


ALL = {
    "shaping": "mine.py:Noisy",
    "rule": "mine.py:rule",
    "optimizer": "mine.py:jittery",
    "replay": "mine.py:Alternate",
}


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("def rule", "# a comment\ndef rule", None),
        ('"steps": 0', '"steps": 7', "Noisy"),
        ("+ 1.5", "+ 2.5", "Noisy"),
        ("0.875", "0.75", "rule"),
        ("optax.adam(learning_rate)", "optax.adam(learning_rate, b1=0.5)", "jittery"),
        ("seen % 2", "seen % 3", "Alternate"),
    ],
)
def test_fingerprints_follow_the_computation(mine, old, new, changed):
    before = planned(**ALL)[1].fingerprints
    mine.write_text(mine.read_text().replace(old, new))
    after = planned(**ALL)[1].fingerprints
    differ = [k for k in before if before[k]["computation"] != after[k]["computation"]]
    assert [k.split()[0] for k in differ] == ([f"mine.py:{changed}"] if changed else [])


@pytest.mark.slow
def test_memories_and_random_keys_survive_a_checkpoint(mine, monkeypatch, capsys):
    from jaxdqn.running import runner
    from jaxdqn.store.checkpoints import Checkpoints

    study = ALL | {"seeds": 1, "steps": 16_000, "checkpoint_every": 0}
    whole, save = sweep("whole", **study), Checkpoints.save

    def stop_midway(self, runs, round, state):
        save(self, runs, round, state)
        if round >= 500:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "CHUNK_SECONDS", 0)
        patch.setattr(runner, "CHECKPOINT_SHARE", np.inf)
        patch.setattr(Checkpoints, "save", stop_midway)
        sweep("stopped", **study)
    assert list(Path("stopped/checkpoints").glob("*.npz"))
    assert_same_runs(whole, sweep("stopped", **study | {"quiet": False}))
    assert "start again" not in capsys.readouterr().out

    mine.write_text(mine.read_text().replace("seen % 2", "seen % 3"))
    with pytest.raises(InputError, match=r"the code of mine\.py:Alternate has changed"):
        sweep("stopped", **study | {"seeds": 2})


@pytest.mark.slow
def test_an_admission_rule_that_admits_nothing_is_reported(mine):
    results = sweep("out", seeds=1, replay=["uniform", "mine.py:never"])
    (note,) = (x for x in verdicts.footnotes(results) if x.startswith("No update"))
    assert note.startswith("No update was made by replay=mine.py:never in 1 of 1 runs")


@pytest.mark.slow
def test_a_dueling_quantile_policy_loads_and_exports(tmp_path):
    settings = TINY | {"rule": "quantile", "dueling": True, "optimizer": optax.radam}
    sweep(tmp_path, seeds=1, **settings)
    policy = jaxdqn.load(tmp_path).policy(0, "final")
    policy.export(tmp_path / "agent.py")
    obs = np.random.default_rng(0).uniform((-1.2, -0.07), (0.6, 0.07), (50, 2))
    exported = runpy.run_path(tmp_path / "agent.py")["policy"]
    assert policy.q_values(obs).shape == (50, 3) and policy.q_values(obs).mean() < -1
    np.testing.assert_array_equal(exported.q_values(obs), policy.q_values(obs))


def test_the_audit_says_why_it_cannot_judge(mine):
    shapings = ["mine.py:terms", str(ROOT / "examples" / "count_bonus.py")]
    with pytest.raises(InputError, match=r"depends on progress.*; nor .*has a memory"):
        jaxdqn.run_audit(env="mountain_car", shaping=shapings, quiet=True)


@pytest.mark.slow
def test_the_audit_judges_the_others_at_each_param(mine):
    shapings = ["mine.py:Noisy", "mine.py:plain"]
    audit = jaxdqn.run_audit(
        env="mountain_car", shaping=shapings, param={"speed": [0, 100]}, points=101, quiet=True
    )
    starts = ["preserves", "inconclusive: it has a memory", "preserves", "never reaches"]
    assert all(map(str.startswith, audit.table["verdict"], starts))
    np.testing.assert_array_equal(audit.table["param.speed"], [np.nan, np.nan, 0, 100])
    assert jaxdqn.plots.regret(audit).get_xlabel() == "param.speed"


@pytest.mark.slow
def test_the_command_takes_params_and_reports_on_them(mine):
    words = flags(env="mountain_car", shaping="mine.py:terms", seeds=1, out="out", **TINY)
    done = command("sweep", *words, "--param", "speed=0,10,30", "until=0.2,1")
    assert "6 runs in 1 compiled group" in done.stdout, done.stderr
    assert "The shaping was not audited" in done.stdout and "progress" in done.stdout
    ax = jaxdqn.plots.response(jaxdqn.load("out"))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("param.speed", "param.until")
