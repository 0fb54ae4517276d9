"""What other libraries call our settings: RL Zoo and Stable-Baselines3, CleanRL, and rejax."""

from collections.abc import Iterable

from jaxdqn.errors import InputError, flag, unknown

# Their names, ours, and what differs.
_SAME = (
    ("n_timesteps total_timesteps timesteps total_steps", "steps", ""),
    ("learning_rate", "lr", ""),
    ("learning_starts fill_buffer", "warmup", ""),
    ("env_id env_name", "env", ""),
    ("n_envs", "num_envs", ""),
    ("n_steps", "n_step", ""),
    ("discount discount_factor", "gamma", ""),
    ("tau", "polyak", "leave it at 0 for the hard copy that is tau 1"),
    (
        "target_update_interval target_network_frequency target_update_freq",
        "target_period",
        "it counts updates, not env steps",
    ),
    ("train_freq train_frequency", "steps_per_update", "it counts steps of all environments"),
    ("gradient_steps num_epochs", "updates_per_step", "it is divided by steps_per_update"),
    ("exploration_fraction", "eps_fraction", ""),
    ("exploration_initial_eps start_e", "eps_start", ""),
    ("exploration_final_eps end_e", "eps_end", ""),
    ("max_grad_norm", "grad_clip", "it limits each element, not the norm"),
    ("policy_kwargs net_arch hidden_layer_sizes", "hidden", "write the widths as 64x64"),
    ("policy", "network", ""),
    ("ddqn double_q", "double", ""),
    ("frame_stack n_stack", "history", ""),
    ("normalize normalize_observations", "scale_obs", ""),
    ("env_kwargs env_params", "env_param", ""),
    ("eval_freq", "evals", "it is their number, not their spacing"),
    ("n_eval_episodes", "eval_episodes", ""),
    ("seed", "first_seed", "seeds is how many"),
    ("cuda", "device", ""),
)
MEANINGS = {name: (ours, note) for names, ours, note in _SAME for name in names.split()}


def unknown_names(what: str, names: Iterable[str], known: Iterable[str]) -> InputError:
    """The error for flags or settings that we lack: by their meaning, or else by their spelling."""
    sentences, known = [], list(known)
    for name in names:
        ours, note = MEANINGS.get(name.lstrip("-").replace("-", "_").lower(), ("", ""))
        ours = flag(ours) if name.startswith("-") else ours
        if ours in known:
            sentences.append(
                f"Unknown {what} {name!r}; here it is {ours!r}{note and f' ({note})'}."
            )
        else:
            sentences.append(str(unknown(what, name, known)))
    return InputError(" ".join(sentences))
