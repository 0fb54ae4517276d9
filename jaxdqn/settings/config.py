"""Every setting, once: its type, default, limits and help."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from jaxdqn.settings import values as v
from jaxdqn.settings.shapes import BUILT_IN_NETWORKS

if TYPE_CHECKING:
    from jax import Array
else:
    Array = Any

T = TypeVar("T")
Axis: TypeAlias = T | Sequence[T] | str | None  # a value, several, or a range such as "log:1:9:5"
Function: TypeAlias = str | Callable[..., Any]

SHAPINGS = ("none", "bonus", "potential")
TIME_LIMITS = ("auto", "truncates", "terminates")
MAX_RUNS = 1_000_000
MAX_COMBINATIONS = 100_000


@dataclass(frozen=True)
class Spec:
    """What is known of one setting."""

    section: str
    kind: v.Kind | None  # None: read by code of its own
    default: Any
    help: str
    needs: tuple[str, Callable[[Any], bool], str] | None = None  # (setting, test, in words)
    before: Any = ...  # its value in a folder that predates it, if that is not the default


def _setting(*spec: Any, **options: Any) -> Any:
    return field(default=None, metadata={"spec": Spec(*spec, **options)})


_FRACTION = v.number(0, 1)
_SHAPED = ("shaping", lambda shaping: shaping != "none", "a --shaping other than none")
_SIGNALLED = ("shaping", lambda shaping: shaping in SHAPINGS[1:], "--shaping bonus or potential")
_BEST = ("replay", lambda replay: replay == "best", "--replay best")
_GATED = (
    "replay",
    lambda replay: replay not in ("uniform", "prioritized"),
    "--replay best, or your own",
)
_PRIORITIZED = ("replay", lambda replay: replay == "prioritized", "--replay prioritized")
_BUILT_IN = ("network", lambda network: network in BUILT_IN_NETWORKS, "a built-in --network")
_PLAIN = ("explore", lambda explore: explore == "plain", "--explore plain")
_SEVERAL = ("n_step", lambda n_step: n_step > 1, "an --n-step above 1")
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
    seeds: int | str | None = _setting("study", v.seeds, 8,
        "runs of each combination; auto adds them until each comparison is settled")
    max_seeds: int | None = _setting("study", v.whole(8, MAX_RUNS), 128,
        "where --seeds auto stops")
    margin: float | None = _setting("study", v.number(0), None,
        "the difference in return that is too small to matter (default: 3%% of the task's range)")
    first_seed: int | None = _setting("study", v.whole(0, 2**31), 0,
        "the first of the consecutive seeds")
    baseline: str | Sequence[str] | Mapping[str, Any] | None = _setting("study", None, None,
        "what the others are compared with, as SETTING=VALUE (default: no shaping, "
        "or else the first combination)")

    tuned: bool | None = _setting("study", v.switch, True,
        "use a task's tuned defaults, if it has any")
    param: Mapping[str, Any] | None = _setting("study", None, None,
        "keyword-only numbers of your functions and of the built-in ones, as speed=0,10")

    env: Any = _setting("task", v.code(), "mountain_car",
        "mountain_car, pendulum, a gymnax id such as CartPole-v1, Taxi-v4, or file.py:name")
    env_param: Mapping[str, Any] | None = _setting("task", None, None,
        "parameters of the env, as gravity=0.002,0.0025 or gravity=random:0.002:0.003")
    observation: Axis[str] = _setting("task", v.text, "default",
        "another observation that the env names, such as the pendulum's angle")
    history: Axis[int] = _setting("task", v.whole(1, 256), 1,
        "observations stacked, newest first")
    action_bins: Axis[int] = _setting("task", v.whole(2, 4096), None,
        "levels of each real-valued input, both ends included (default: 9; 5 for two, 3 for more)")
    time_limit: Axis[str] = _setting("task", v.choice(*TIME_LIMITS), "auto",
        "truncates: the future still counts at the limit; terminates: it does not; "
        "auto: terminates if the agent sees the clock", before="truncates")
    solved_at: Axis[float] = _setting("task", v.number(), None,
        "the return that counts as solved (default: the env's, at its usual physics)")
    scale_obs: Axis[bool] = _setting("task", v.switch, True,
        "scale observations by their range: the declared one, or that met so far")
    reward_scale: Axis[float] = _setting("task", v.scale, "auto",
        "multiplies rewards for learning only; auto follows the values during training")

    shaping: Axis[Function] = _setting("shaping", v.code(*SHAPINGS), "none",
        "none; bonus: r + c f(s'); potential: r + c (γ f(s') - f(s)); or file.py:name")
    signal: Axis[Function] = _setting("shaping", v.code(), None,
        "f: speed, height, energy or file.py:name (default: the env's first)", needs=_SIGNALLED)
    coef: Axis[float] = _setting("shaping", v.number(), 1.0,
        "c; with no shaping named it means potential", needs=_SHAPED)

    steps: Axis[int] = _setting("schedule", v.whole(1, 2_000_000_000), 400_000,
        "env steps of one run, summed over its environments")
    num_envs: Axis[int] = _setting("schedule", v.whole(1, 2**20), 16,
        "environments feeding one run; the default steps and buffer grow with it")
    updates_per_step: Axis[float] = _setting("schedule", v.number(0.001, 1024), 1.0,
        "updates for each step of all a run's environments")
    steps_per_update: Axis[int] = _setting("schedule", v.whole(1, 100_000), 1,
        "steps of all a run's environments between updates")
    warmup: Axis[int] = _setting("schedule", v.whole(0, 2_000_000_000), 1000,
        "transitions collected before the first update")
    evals: Axis[int] = _setting("schedule", v.whole(1, 100_000), 50,
        "greedy evaluations in a run")
    eval_episodes: Axis[int] = _setting("schedule", v.whole(1, 100_000), 64,
        "episodes in each evaluation")
    test_episodes: Axis[int] = _setting("schedule", v.whole(1, 100_000), 1024,
        "episodes in the final test")
    snapshots: Axis[int] = _setting("schedule", v.whole(0, 100), 3,
        "networks saved along the way, besides the kept and the final one")

    rule: Any = _setting("learning", v.code(), "dqn",
        "a built-in update rule, such as munchausen or quantile, or file.py:name")
    optimizer: Any = _setting("learning", v.code(), "adam",
        "a built-in one, such as adamw or rmsprop; optax:NAME; or file.py:name")
    lr: Axis[float] = _setting("learning", v.number(0, above=True), 2.5e-3,
        "the learning rate at the start")
    lr_end: Axis[float] = _setting("learning", _FRACTION, 0.005,
        "the share of --lr left at the end of a linear decay")
    gamma: Axis[float] = _setting("learning", _FRACTION, 0.99,
        "the discount")
    batch_size: Axis[int] = _setting("learning", v.whole(1, 2**16), 128,
        "transitions in one update")
    n_step: Axis[int] = _setting("learning", v.whole(1, 256), 4,
        "rewards summed before bootstrapping")
    cut_returns: Axis[bool] = _setting("learning", v.switch, True,
        "an n-step return stops before an action that was not greedy", needs=_SEVERAL, before=False)
    double: Axis[bool] = _setting("learning", v.switch, True,
        "Double DQN")
    target_period: Axis[int] = _setting("learning", v.whole(1, 10**9), 100,
        "updates between target syncs; 1 is no target network", needs=_SYNCED)
    polyak: Axis[float] = _setting("learning", _FRACTION, 0.0,
        "if above 0, the target moves this share of the way at every update")
    loss: Axis[str] = _setting("learning", v.choice("squared", "huber"), "squared",
        "squared or huber")
    relative_errors: Axis[bool] = _setting("learning", v.switch, False,
        "weigh errors relative to their values; on by default where rewards are graded costs")
    grad_clip: Axis[float] = _setting("learning", v.number(0), 0.0,
        "if above 0, the limit on each gradient element")

    explore: Axis[str] = _setting("exploration", v.choice("ladder", "plain"), "ladder",
        "ladder: each environment has its own final ε and hold; plain: all share --eps-end and "
        "--hold, and giving either means plain, with whole n-step returns", before="plain")
    eps_start: Axis[float] = _setting("exploration", _FRACTION, 1.0,
        "ε at the start")
    eps_end: Axis[float] = _setting("exploration", _FRACTION, 0.01,
        "ε after its linear decay", needs=_PLAIN)
    eps_fraction: Axis[float] = _setting("exploration", _FRACTION, 0.2,
        "the share of the run over which ε decays")
    hold: Axis[int] = _setting("exploration", v.whole(1, 10**6), 8,
        "a random action is held for 1 to this many steps", needs=_PLAIN)

    network: Any = _setting("network", v.code(*BUILT_IN_NETWORKS), "mlp",
        "mlp, conv (for pictures), or a Flax module as file.py:name")
    hidden: Axis[str] = _setting("network", v.widths, "64x64",
        "layer widths", needs=_BUILT_IN)
    dueling: Axis[bool] = _setting("network", v.switch, True,
        "separate heads for value and advantage; off by default for your own network")
    activation: Axis[str] = _setting("network", v.choice("relu", "leaky_relu", "tanh"), "relu",
        "relu, leaky_relu (slope 0.2) or tanh", needs=_BUILT_IN)
    activate_output: Axis[bool] = _setting("network", v.switch, False,
        "apply the activation to the last layer too", needs=_BUILT_IN)
    init: Axis[str] = _setting("network", v.choice("lecun", "xavier", "he"), "lecun",
        "normal initial weights: lecun, xavier or he", needs=_BUILT_IN)

    replay: Any = _setting("replay", v.code("uniform", "prioritized", "best"), "uniform",
        "uniform, prioritized, best (only high-ranking episodes enter), or file.py:name")
    buffer_size: Axis[int] = _setting("replay", v.whole(1, 100_000_000), 64_000,
        "transitions held by one run")
    priority_alpha: Axis[float] = _setting("replay", _FRACTION, 0.6,
        "the exponent of |TD error| in a priority", needs=_PRIORITIZED)
    priority_beta: Axis[float] = _setting("replay", _FRACTION, 0.4,
        "the importance exponent at the start; it rises to 1", needs=_PRIORITIZED)
    ranking: Axis[int] = _setting("replay", v.whole(1, 100_000), 100,
        "how many of the best returns are ranked", needs=_BEST)
    lottery: Axis[float] = _setting("replay", _FRACTION, 0.01,
        "the chance that an unranked episode is admitted", needs=_BEST)
    replay_evals: Axis[bool] = _setting("replay", v.switch, False,
        "offer evaluation episodes to replay too", needs=_GATED)

    out: str | PathLike[str] | None = _setting("running", v.text, None,
        "the results folder; the same command on it resumes (default: a new one under runs/)")
    device: str | None = _setting("running", v.choice("auto", "cpu", "gpu"), "auto",
        "auto, cpu or gpu")
    shard: str | None = _setting("running", v.share, None,
        "I/N: train only share I of N into the common --out")
    checkpoint_every: float | None = _setting("running", v.number(0), 30.0,
        "the least seconds between checkpoints of runs in flight")
    report: bool | None = _setting("running", v.switch, True,
        "write report.html, its pictures and the audit, besides the tables")
# fmt: on


SPECS: dict[str, Spec] = {f.name: f.metadata["spec"] for f in fields(Config)}

# The settings that one run has, and that can therefore be axes.
RUN_SETTINGS = {
    name: spec
    for name, spec in SPECS.items()
    if spec.section not in ("study", "running") and name != "env_param"
}
CODE_SETTINGS = ("env", "shaping", "signal", "network", "rule", "optimizer", "replay")
# Settings that are a mapping, and the prefix of their entries' columns.
FAMILIES = {"env_param": "env.", "param": "param."}


def kind_of(name: str) -> v.Kind:
    """How to read a value of the setting `name`; `env.gravity` is a parameter of the env."""
    kind = (
        v.parameter if name.startswith("env.") else v.number() if "." in name else SPECS[name].kind
    )
    assert kind is not None
    return kind


class Hyper(NamedTuple):
    """A run's traced settings, as scalars. Runs that differ only in these share a compiled program.

    A number of Config that has a field here is traced, and any other setting is static.
    """

    coef: Array
    lr: Array
    lr_end: Array
    gamma: Array
    polyak: Array
    grad_clip: Array
    eps_start: Array
    eps_end: Array
    eps_fraction: Array
    hold: Array
    priority_alpha: Array
    priority_beta: Array
    ranking: Array
    lottery: Array
    reward_scale: Array
    shaping: Array  # an index into SHAPINGS
    signal: Array  # an index into the task's signals
    env: dict[str, Array]  # the real-valued env parameters that the study names
    param: dict[str, Array]  # the keyword-only numbers that it names


@dataclass(frozen=True)
class Static:
    """The static settings that the trainer reads. They fix its shapes and its program."""

    steps: int
    num_envs: int
    steps_per_update: int
    warmup: int
    evals: int
    eval_episodes: int
    test_episodes: int
    snapshots: int
    batch_size: int
    n_step: int
    buffer_size: int
    updates_per_step: float
    target_period: int | None  # None with --polyak
    double: bool
    loss: str
    hidden: str
    dueling: bool
    activation: str
    activate_output: bool
    init: str
    replay: str
    replay_evals: bool
    network: str
    explore: str
    cut_returns: bool
    relative_errors: bool
    pop_art: bool  # --reward-scale auto

    @property
    def gated(self) -> bool:
        return _GATED[1](self.replay)


TRACED = [name for name in RUN_SETTINGS if name in Hyper._fields and name not in CODE_SETTINGS]
