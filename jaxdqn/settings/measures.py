"""The names of what is measured."""

# At each evaluation: the greedy validation return, then diagnostics since the previous one.
CURVE_COLUMNS = (
    "return",
    "td_loss",
    "mean_q",
    "epsilon",
    "train_return",
    "shaped_return",
    "terminated_share",
)

# A validation episode is stopped here, so that a policy that never ends one cannot stall training.
MAX_VALIDATION_STEPS = 100_000

# Of each run.
MEASURES = ("final_return", "kept_return", "auc", "steps_to_solve")

# The measures on which a verdict is given.
JUDGED = {"auc": "how fast it learned", "kept_return": "how well it learned"}

# What a task can get wrong while it runs.
FAULTS = ("the task allowed no action", "an observation was outside its declared categories")

# Why a run diverged, and so has no score. If several did, the first here is named.
CAUSES = (
    "a reward was NaN or infinite",
    "an observation was NaN or infinite",
    "the TD loss overflowed",
    "the gradients overflowed",
    "the weights overflowed",
    "a return was NaN or infinite",
    *FAULTS,
)
