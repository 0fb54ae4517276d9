"""The user's shaping, rule, optimiser and admission rule: loaded, checked and fingerprinted.

The built-in rules and optimisers come the same way. Nothing is compiled.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxdqn.agent import learner, shaping
from jaxdqn.agent.network import Network
from jaxdqn.agent.optimizers import OPTIMIZERS
from jaxdqn.agent.problem import Problem
from jaxdqn.agent.replay.best import Best
from jaxdqn.agent.rules import RULES
from jaxdqn.agent.task import settled
from jaxdqn.agent.types import Admission, Episode, Optimizer, Rule, Sample, Shaping, Transition
from jaxdqn.errors import InputError, flag
from jaxdqn.fast.tracing import reads
from jaxdqn.loading import functions, user_code
from jaxdqn.loading.conformance import described, require_same, require_scalar
from jaxdqn.loading.fingerprints import Fingerprints
from jaxdqn.loading.functions import Bound
from jaxdqn.loading.user_code import blame, pointing_at
from jaxdqn.settings.combination import Settings
from jaxdqn.settings.config import Hyper
from jaxdqn.settings.schedule import ceil_div
from jaxdqn.settings.study import Study
from jaxdqn.settings.values import is_reference, not_built_in

MAX_OUTPUTS = 1024


def _fields(kind: Any) -> str:
    return f"A jaxdqn.{kind.__name__} has {', '.join(kind._fields)}."


USAGE = {
    "signal": "A signal is f(state, params).",
    "shaping": "A shaping is f(transition, params), or has init(params) and "
    f"apply(memory, transitions, params). {_fields(Transition)}",
    "rule": f"A rule is f(sample). {_fields(Sample)}",
    "optimizer": "An optimiser is f(learning_rate), and returns an optax transformation whose "
    "update needs only the gradients, its state and the parameters.",
    "replay": "An admission rule is f(episode), or has init() and apply(memory, episode). "
    + _fields(Episode),
}
# For code that computes something else each time it is traced.
IMPURE = dict.fromkeys(USAGE, "It must be a pure function, without NumPy's random numbers.") | {
    "shaping": "Keep what changes in the memory of init and apply, not in a global or in self; "
    "for random numbers, keep a jax.random key there.",
    "replay": "Keep what changes in the memory of init and apply, not in a global or in self; "
    "for a lottery, compare with episode.chance.",
}
BUILT_IN: dict[str, Mapping[str, Any]] = {"rule": RULES, "optimizer": OPTIMIZERS}


def _code(s: Settings, setting: str, objects: dict[str, Any]) -> Any:
    """What a setting names; None for a built-in that is no function."""
    if is_reference(s[setting]):
        return user_code.load(s[setting], objects)
    if setting in BUILT_IN and s[setting] not in BUILT_IN[setting]:
        raise not_built_in(setting, s[setting], BUILT_IN[setting])
    return BUILT_IN.get(setting, {}).get(s[setting])


def keywords_of(s: Settings, signals: Mapping[str, Any], objects: dict[str, Any]) -> list[str]:
    found = functions.keywords(signals.get(s.signal))
    for setting in USAGE:
        code = _code(s, setting, objects)
        if code is not None and not isinstance(code, optax.GradientTransformation):
            code = code.update if isinstance(code, Rule) else code
            for function in functions.members(f"{flag(setting)} {s[setting]}", code):
                found |= functions.keywords(function)
    return list(found)


def rank_places(s: Settings) -> int:
    """The static room for Best ER's traced ranking: all usual lengths share one program."""
    return 1024 * ceil_div(s.ranking or 0, 1024)


class Remembering(NamedTuple):
    """A user's `init` and `apply`, as a Shaping or an Admission."""

    first: Callable[..., Any]
    then: Callable[..., Any]
    finish: Callable[[Any], jax.Array]

    def init(self, *args: Any) -> Any:
        return settled(self.first(*args))

    def apply(self, memory: Any, *args: Any) -> tuple[Any, jax.Array]:
        memory, result = self.then(memory, *args)
        return settled(memory), self.finish(result)


class Seams:
    """Those of one combination. `transition` has the shapes of one step of its task."""

    def __init__(
        self, s: Settings, objects: dict[str, Any], notes: Fingerprints, transition: Transition
    ) -> None:
        self.s, self.objects, self.notes, self.transition = s, objects, notes, transition
        self.hyper, self.params = notes.hyper, notes.task.params

    def _load(self, setting: str) -> tuple[str, Any]:
        return f"{flag(setting)} {self.s[setting]}", _code(self.s, setting, self.objects)

    def _note(
        self, setting: str, code: Any, use: Callable[..., Any], *args: Any, **key: Any
    ) -> None:
        if is_reference(self.s[setting]):
            self.notes.note(self.s[setting], code, use, *args, advice=IMPURE[setting], **key)

    def shaping(self) -> Shaping:
        if not is_reference(self.s.shaping):
            return shaping.built_in(self._signals())
        what, code = self._load("shaping")
        bound = [Bound(what, f, USAGE["shaping"]) for f in functions.members(what, code)]
        if len(bound) == 1:
            self._number(bound[0], self.transition)
            self._note("shaping", code, lambda p, h, t: bound[0](t, p, h), self.transition)
            return shaping.Stateless(bound[0])

        def checked(envs: int) -> tuple[Any, Transition]:
            one = self.transition
            each = jax.tree.map(lambda x: jax.ShapeDtypeStruct((envs, *x.shape), x.dtype), one)
            many = each._replace(gamma=one.gamma, progress=one.progress)
            memory, terms = self._remembered(bound, (self.params,), (many, self.params))
            with pointing_at(bound[1].function):
                if getattr(terms, "shape", None) != (envs,):
                    raise InputError(
                        f"apply of {what} is given the transitions of all {envs} environments at "
                        f"once, and must return a term for each, not {described(terms)}."
                    )
            return memory, many

        envs = self.s.num_envs
        memory, many = checked(envs)
        try:
            checked(envs + 1)
        except InputError as error:
            raise InputError(
                f"{error} It must work for any number of environments, since random play and "
                "evaluation use it too: keep one memory for them all."
            ) from error
        own = Remembering(bound[0], bound[1], lambda terms: terms.astype(jnp.float32))
        # With apply first, a count kept in self shows as a computation that changes.
        self._note(
            "shaping", code, lambda p, h, m, t: (own.apply(m, t, p, h), own.init(p, h)),
            memory, many, key=[envs],
        )  # fmt: skip
        return own

    def _signals(self) -> list[Bound]:
        named = dict(self.notes.task.signals)
        if is_reference(self.s.signal):
            named = {self.s.signal: self._load("signal")[1]}
        signals, state = [], self.transition.state
        for name, code in named.items():
            signals.append(bound := Bound(f"--signal {name}", code, USAGE["signal"]))
            self._number(bound, state)
        if is_reference(self.s.signal):
            self._note("signal", code, lambda p, h, x: bound(x, p, h), state)
        return signals

    def _number(self, bound: Bound, given: Any) -> None:
        with pointing_at(bound.function):
            require_scalar(
                f"The value of {bound.what}", bound.shapes(self.hyper, given, self.params)
            )

    def _remembered(self, bound: list[Bound], first: tuple, then: tuple) -> tuple[Any, Any]:
        """The shapes of the memory and of the result, having checked that the memory keeps them."""
        what = bound[0].what

        def pair(out: Any) -> Any:
            if not isinstance(out, tuple) or len(out) != 2:
                raise InputError(
                    f"apply of {what} must return two things: the memory, then its result."
                )
            return settled(out)

        memory = bound[0].shapes(self.hyper, *first, use=settled)
        after, result = bound[1].shapes(self.hyper, memory, *then, use=pair)
        with pointing_at(bound[1].function):
            require_same(f"In {what}, the memory", memory, after, ("init", "apply"))
        return memory, result

    def rule(self, actions: int) -> tuple[Bound, tuple[int, ...]]:
        """The rule, and the shape of the network's outputs for one observation."""
        what, code = self._load("rule")
        update, outputs = code if isinstance(code, Rule) else Rule(code)
        if type(outputs) is not int or not 1 <= outputs <= MAX_OUTPUTS:
            raise InputError(
                f"The outputs of {what} must be from 1 to {MAX_OUTPUTS}, not {outputs!r}."
            )
        bound, shape = Bound(what, update, USAGE["rule"]), (actions, outputs)[: 1 + (outputs > 1)]
        sample = jax.eval_shape(lambda: learner.blank_sample(shape))
        out = bound.shapes(self.hyper, sample)
        with pointing_at(update):
            if isinstance(out, tuple) and len(out) != 2:
                raise InputError(f"{what} must return the TD error, or a loss and the TD error.")
            for part in out if isinstance(out, tuple) else [out]:
                require_scalar(f"For its one sample, what {what} returns", part)

        def loss(values: tuple, sample: Sample, hyper: Hyper) -> jax.Array:
            found = bound(sample._replace(q=values[0], q_values=values[1]), hyper)
            return jnp.sum(found[0] if isinstance(found, tuple) else found).astype(jnp.float32)

        def pulled_back(weight: jax.Array, sample: Sample, hyper: Hyper) -> Any:
            return jax.vjp(lambda values: loss(values, sample, hyper), sample[:2])[1](weight)

        with pointing_at(update), blame(f"The gradient of {what}"):
            if not reads(pulled_back, self.transition.gamma, sample, self.hyper):
                raise InputError(
                    f"{what} has no gradient through sample.q or sample.q_values, so nothing "
                    "would be learnt."
                )
        self._note("rule", update, lambda _, h, x: bound(x, h), sample)
        return bound, shape

    def optimizer(self, network: Network, key: list[Any]) -> Optimizer:
        what, code = self._load("optimizer")
        ready = isinstance(code, optax.GradientTransformation)
        bound = Bound(what, (lambda _: code) if ready else code, USAGE["optimizer"])
        if not is_reference(self.s.optimizer):
            return Optimizer(bound, elementwise=True)

        def step(optimizer: Any, params: jax.Array) -> Any:
            if not isinstance(optimizer, optax.GradientTransformation):
                raise InputError(f"{what} returned {described(optimizer)}. {bound.usage}")
            layers = network.unflatten(params)
            state = settled(optimizer.init(layers))
            return layers, state, optimizer.update(layers, state, layers)

        rate, params = self.transition.gamma, jax.ShapeDtypeStruct((network.size,), jnp.float32)
        layers, state, (change, after) = bound.shapes(
            self.hyper, rate, use=lambda made: step(made, jnp.zeros(network.size))
        )
        with pointing_at(code):
            require_same(f"In {what}, the state", state, after, ("init", "update"))
            require_same(f"In {what}, the update", layers, change, ("the gradient", "update"))
        self._note(
            "optimizer", code, lambda _, h, lr, x: step(bound(lr, h), x), rate, params, key=key
        )
        return Optimizer(bound)

    def admission(self) -> Admission | None:
        if not is_reference(self.s.replay):
            return Best(rank_places(self.s)) if self.s.replay == "best" else None
        what, code = self._load("replay")
        number, flag_ = self.transition.gamma, self.transition.terminated
        count = jax.ShapeDtypeStruct((), jnp.int32)
        episode = Episode(number, number, count, flag_, number, number)  # type: ignore[arg-type]
        bound = [Bound(what, f, USAGE["replay"]) for f in functions.members(what, code)]
        if len(bound) == 2:
            memory, admitted = self._remembered(bound, (), (episode,))
            own = Remembering(bound[0], bound[1], lambda x: jnp.reshape(x, ()))
        else:
            memory, admitted = None, bound[0].shapes(self.hyper, episode)
            own = Remembering(
                lambda _: None, lambda m, *x: (m, bound[0](*x)), lambda x: jnp.reshape(x, ())
            )
        with pointing_at(bound[-1].function):
            if getattr(admitted, "size", 0) != 1 or admitted.dtype != bool:
                raise InputError(
                    f"{what} must say whether the episode enters with one bool, not "
                    f"{described(admitted)}. For a lottery, compare with episode.chance."
                )
        self._note(
            "replay", code, lambda _, h, m, e: (own.apply(m, e, h), own.init(h)), memory, episode
        )
        return own


def refuse_unread(
    study: Study, problem: Callable[[Settings], Problem], hyper: Callable[[Settings], Hyper]
) -> None:
    """Refuse an axis that the rule or the optimiser of every combination would ignore."""

    def unread(s: Settings) -> dict[str, str]:
        own, values, found = problem(s), hyper(s), {}
        sample = jax.eval_shape(lambda: learner.blank_sample(own.network.shape))
        if isinstance(jax.eval_shape(own.rule, sample, values), tuple):
            found["loss"] = f"--rule {s.rule} has a loss of its own"
        if not own.needs.next_value:
            found["double"] = f"--rule {s.rule} does not read sample.next_value"

        def step(rate: jax.Array, layers: Any) -> Any:
            optimizer = own.optimizer.make(rate, values)
            return optimizer.update(layers, optimizer.init(layers), layers)[0]

        params = jax.ShapeDtypeStruct((own.network.size,), jnp.float32)
        if not reads(step, values.lr, jax.eval_shape(own.network.unflatten, params)):
            why = f"--optimizer {s.optimizer} ignores it; make that a function of the learning rate"
            found |= {"lr": why, "lr_end": why}
        return found

    varied = {"loss", "double", "lr", "lr_end"} & set(study.axes)
    kinds = {(c.rule, c.optimizer): c for c in study.combinations}
    if varied and ("dqn", "adam") not in kinds:
        found = [unread(c) for c in kinds.values()]
        for name in sorted(varied.intersection(*found)):
            raise InputError(f"{flag(name)} has no effect: {found[0][name]}.")
