"""The settings that are data to a compiled program."""

from typing import Any, NamedTuple


class Hyper(NamedTuple):
    """One run's traced settings, named as in Config. Scalars unless a shape is given."""

    shaping: Any  # 0 none, 1 bonus, 2 potential
    signal: Any  # an index into the task's signals
    coef: Any
    lr: Any
    lr_end: Any
    gamma: Any
    polyak: Any
    grad_clip: Any
    eps_start: Any
    eps_end: Any
    eps_fraction: Any
    hold: Any
    priority_alpha: Any
    priority_beta: Any
    ranking: Any
    lottery: Any
    reward_scale: Any
    obs_shift: Any  # [features]
    obs_scale: Any  # [features]
    env: dict[str, Any]  # the real-valued env parameters that the study names

    def encode(self, obs: Any) -> Any:
        """Flat observations, [..., features], as the network sees them."""
        return (obs - self.obs_shift) * self.obs_scale
