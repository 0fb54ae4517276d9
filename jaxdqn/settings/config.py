"""Every setting, once: its type, default, limits and help."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, TypeAlias, TypeVar

from jaxdqn.settings import values as v

T = TypeVar("T")
Axis: TypeAlias = T | Sequence[T] | str | None  # a value, several, or a range such as "log:1:9:5"
Function: TypeAlias = str | Callable[..., Any]

SHAPINGS = ("none", "bonus", "potential")
MAX_RUNS = 1_000_000
MAX_COMBINATIONS = 100_000


@dataclass(frozen=True)
class Spec:
    """What is known of one setting."""

    section: str
    kind: v.Kind | None  # None: read by code of its own
    default: Any
    help: str
    traced: bool = False  # runs that differ only in traced settings share a compiled program
    needs: tuple[str, Callable[[Any], bool], str] | None = None  # (setting, test, in words)


def _setting(*spec: Any, **options: Any) -> Any:
    return field(default=None, metadata={"spec": Spec(*spec, **options)})


_FRACTION = v.number(0, 1)
_SHAPED = ("shaping", lambda shaping: shaping != "none", "a --shaping other than none")
_SIGNALLED = ("shaping", lambda shaping: shaping in SHAPINGS[1:], "--shaping bonus or potential")
_BEST = ("replay", lambda replay: replay == "best", "--replay best")
_PRIORITIZED = ("replay", lambda replay: replay == "prioritized", "--replay prioritized")
_BUILT_IN = ("network", lambda network: network == "mlp", "the built-in --network mlp")
_SYNCED = ("polyak", lambda polyak: polyak == 0, "--polyak 0")


# fmt: off
@dataclass(frozen=True, kw_only=True)
class Config:
    """A study. Fields are named as the command's flags; None leaves one to its default.

    A setting given several values is an axis of the grid. Where the command takes
    `file.py:name`, a field also takes the function or object itself.
    """

    preset: str | None = _setting("study", v.text, None,
        "a shipped study: mountain-car-article, mountain-car-article-printed, pendulum-article")
    config: str | PathLike[str] | None = _setting("study", v.text, None,
        "a TOML file whose keys are these flags' names")
    case: Sequence[Mapping[str, Any]] | None = _setting("study", None, None,
        "combinations that are not a product, each a mapping of settings")
    seeds: int | None = _setting("study", v.whole(1, MAX_RUNS), 8,
        "runs of each combination")
    first_seed: int | None = _setting("study", v.whole(0, 2**31), 0,
        "the first of the consecutive seeds")
    baseline: str | Sequence[str] | Mapping[str, Any] | None = _setting("study", None, None,
        "what the others are compared with, as SETTING=VALUE (default: no shaping, "
        "or else the first combination)")

    env: Any = _setting("task", v.code(), "mountain_car",
        "mountain_car, pendulum, a gymnax id such as CartPole-v1, or file.py:name")
    env_param: Mapping[str, Any] | None = _setting("task", None, None,
        "parameters of the env, as gravity=0.002,0.0025")
    observation: Axis[str] = _setting("task", v.text, "default",
        "another observation that the env names, such as the pendulum's angle")
    history: Axis[int] = _setting("task", v.whole(1, 256), 1,
        "observations stacked, newest first")
    solved_at: Axis[float] = _setting("task", v.number(), None,
        "the return that counts as solved (default: the env's, at its usual physics)", traced=True)
    scale_obs: Axis[bool] = _setting("task", v.switch, True,
        "scale observations to about ±1")
    reward_scale: Axis[float] = _setting("task", v.scale, "auto",
        "multiplies rewards for learning only; auto measures the task", traced=True)

    shaping: Axis[Function] = _setting("shaping", v.code(*SHAPINGS), "none",
        "none; bonus: r + c f(s'); potential: r + c (γ f(s') - f(s)); or file.py:name")
    signal: Axis[Function] = _setting("shaping", v.code(), None,
        "f: speed, height, energy or file.py:name (default: the env's first)", needs=_SIGNALLED)
    coef: Axis[float] = _setting("shaping", v.number(), 1.0,
        "c; with no shaping named it means potential", traced=True, needs=_SHAPED)

    steps: Axis[int] = _setting("schedule", v.whole(1, 2_000_000_000), 320_000,
        "env steps of one run, summed over its environments")
    num_envs: Axis[int] = _setting("schedule", v.whole(1, 2**20), 16,
        "environments feeding one run; the default steps and buffer grow with it")
    updates_per_step: Axis[float] = _setting("schedule", v.number(0.001, 1024), 1.0,
        "updates for each step of all a run's environments")
    steps_per_update: Axis[int] = _setting("schedule", v.whole(1, 100_000), 1,
        "steps of all a run's environments between updates")
    warmup: Axis[int] = _setting("schedule", v.whole(0, 2_000_000_000), 1000,
        "transitions collected before the first update")
    evals: Axis[int] = _setting("schedule", v.whole(1, 100_000), 40,
        "greedy evaluations in a run")
    eval_episodes: Axis[int] = _setting("schedule", v.whole(1, 100_000), 32,
        "episodes in each evaluation")
    test_episodes: Axis[int] = _setting("schedule", v.whole(1, 100_000), 256,
        "episodes in the final test")
    snapshots: Axis[int] = _setting("schedule", v.whole(0, 100), 3,
        "networks saved along the way, besides the kept and the final one")

    lr: Axis[float] = _setting("learning", v.number(0, above=True), 2e-3,
        "Adam's learning rate at the start", traced=True)
    lr_end: Axis[float] = _setting("learning", _FRACTION, 0.02,
        "the share of --lr left at the end of a linear decay", traced=True)
    gamma: Axis[float] = _setting("learning", _FRACTION, 0.99,
        "the discount", traced=True)
    batch_size: Axis[int] = _setting("learning", v.whole(1, 2**16), 128,
        "transitions in one update")
    n_step: Axis[int] = _setting("learning", v.whole(1, 256), 3,
        "rewards summed before bootstrapping")
    double: Axis[bool] = _setting("learning", v.switch, True,
        "Double DQN")
    target_period: Axis[int] = _setting("learning", v.whole(1, 10**9), 100,
        "updates between target syncs; 1 is no target network", needs=_SYNCED)
    polyak: Axis[float] = _setting("learning", _FRACTION, 0.0,
        "if above 0, the target moves this share of the way at every update", traced=True)
    loss: Axis[str] = _setting("learning", v.choice("squared", "huber"), "squared",
        "squared or huber")
    grad_clip: Axis[float] = _setting("learning", v.number(0), 0.0,
        "if above 0, the limit on each gradient element", traced=True)

    eps_start: Axis[float] = _setting("exploration", _FRACTION, 1.0,
        "ε at the start", traced=True)
    eps_end: Axis[float] = _setting("exploration", _FRACTION, 0.01,
        "ε after its linear decay", traced=True)
    eps_fraction: Axis[float] = _setting("exploration", _FRACTION, 0.4,
        "the share of the run over which ε decays", traced=True)
    hold: Axis[int] = _setting("exploration", v.whole(1, 10**6), 8,
        "a random action is held for 1 to this many steps", traced=True)

    network: Any = _setting("network", v.code("mlp"), "mlp",
        "mlp, or a Flax linen module as file.py:name")
    hidden: Axis[str] = _setting("network", v.widths, "64x64",
        "layer widths", needs=_BUILT_IN)
    dueling: Axis[bool] = _setting("network", v.switch, False,
        "separate heads for value and advantage")
    activation: Axis[str] = _setting("network", v.choice("relu", "leaky_relu", "tanh"), "relu",
        "relu, leaky_relu (slope 0.2) or tanh", needs=_BUILT_IN)
    activate_output: Axis[bool] = _setting("network", v.switch, False,
        "apply the activation to the last layer too", needs=_BUILT_IN)
    init: Axis[str] = _setting("network", v.choice("lecun", "xavier", "he"), "lecun",
        "normal initial weights: lecun, xavier or he", needs=_BUILT_IN)

    replay: Axis[str] = _setting("replay", v.choice("uniform", "prioritized", "best"), "uniform",
        "uniform, prioritized, or best (only high-ranking episodes enter)")
    buffer_size: Axis[int] = _setting("replay", v.whole(1, 100_000_000), 64_000,
        "transitions held by one run")
    priority_alpha: Axis[float] = _setting("replay", _FRACTION, 0.6,
        "the exponent of |TD error| in a priority", traced=True, needs=_PRIORITIZED)
    priority_beta: Axis[float] = _setting("replay", _FRACTION, 0.4,
        "the importance exponent at the start; it rises to 1", traced=True, needs=_PRIORITIZED)
    ranking: Axis[int] = _setting("replay", v.whole(1, 100_000), 100,
        "how many of the best returns are ranked", traced=True, needs=_BEST)
    lottery: Axis[float] = _setting("replay", _FRACTION, 0.01,
        "the chance that an unranked episode is admitted", traced=True, needs=_BEST)
    replay_evals: Axis[bool] = _setting("replay", v.switch, False,
        "offer evaluation episodes to replay too", needs=_BEST)

    out: str | PathLike[str] | None = _setting("running", v.text, None,
        "the results folder; the same command on it resumes (default: a new one under runs/)")
    device: str | None = _setting("running", v.choice("auto", "cpu", "gpu"), "auto",
        "auto, cpu or gpu")
    shard: str | None = _setting("running", v.share, None,
        "I/N: train only share I of N into the common --out")
    checkpoint_every: float | None = _setting("running", v.number(0), 30.0,
        "the least seconds between checkpoints of runs in flight")
# fmt: on


SPECS: dict[str, Spec] = {f.name: f.metadata["spec"] for f in fields(Config)}

# The settings that one run has, and that can therefore be axes.
RUN_SETTINGS = {
    name: spec
    for name, spec in SPECS.items()
    if spec.section not in ("study", "running") and name != "env_param"
}
CODE_SETTINGS = ("env", "shaping", "signal", "network")


def kind_of(name: str) -> v.Kind:
    """How to read a value of the setting `name`; `env.gravity` is a parameter of the env."""
    kind = v.parameter if name.startswith("env.") else SPECS[name].kind
    assert kind is not None
    return kind


class Settings(dict[str, Any]):
    """One combination, fully resolved. A setting with no effect on it is None."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @property
    def env_params(self) -> dict[str, Any]:
        return {k.removeprefix("env."): x for k, x in self.items() if k.startswith("env.")}

    @property
    def task_label(self) -> str:
        """The env and the parameters set on it."""
        return " ".join(
            [self.env, *(f"{k}={spell(x)}" for k, x in sorted(self.env_params.items()))]
        )

    @property
    def identity(self) -> frozenset[tuple[str, Any]]:
        """Equal for combinations that train the same thing."""
        return frozenset(self.items())

    def label(self, axes: Sequence[str]) -> str:
        """A short name that tells this combination from others along `axes`."""
        words = [
            spell(self[name]) if name in ("env", "shaping") else f"{name}={spell(self[name])}"
            for name in axes
            if self.get(name) is not None
        ]
        return " ".join(words) or self.env


def differing(combinations: Sequence[Settings]) -> list[str]:
    """The settings that differ between `combinations`, among those on which they have an effect."""
    return [
        name
        for name, spec in RUN_SETTINGS.items()
        if len({c[name] for c in combinations} - ({None} if spec.needs else set())) > 1
    ]


def label_names(combinations: Sequence[Settings], axes: Sequence[str]) -> list[str]:
    """The axes, then whatever follows them within an env, as the steps follow --num-envs."""
    by_env: dict[str, list[Settings]] = {}
    for c in combinations:
        by_env.setdefault(c.env, []).append(c)
    return list(dict.fromkeys([*axes, *(name for x in by_env.values() for name in differing(x))]))


def env_defaults(combinations: Sequence[Settings], axes: Sequence[str]) -> list[str]:
    """For each env, a sentence with the differing settings that its labels leave out."""
    labelled = label_names(combinations, axes)
    names = [name for name in differing(combinations) if name not in labelled]
    sentences = []
    for env in dict.fromkeys(c.env for c in combinations):
        own = {k: c[k] for k in names for c in combinations if c.env == env and c[k] is not None}
        sentences += [f"{env} has {Settings(own).label(names)}."] if own else []
    return sentences


def spell(value: Any) -> str:
    """A value as the user would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
