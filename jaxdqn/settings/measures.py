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

# Of each run.
MEASURES = ("final_return", "kept_return", "auc", "steps_to_solve")

# The measures on which a verdict is given.
JUDGED = {"auc": "how fast it learned", "kept_return": "how well it learned"}

# What stopped being finite in a run that diverged. If several did, the first here is named.
CAUSES = (
    "a reward was NaN or infinite",
    "an observation was NaN or infinite",
    "the TD loss overflowed",
    "the gradients overflowed",
    "the weights overflowed",
    "a return was NaN or infinite",
)
