"""A search's scores smoothed over its space, so that a good region counts for more than luck."""

import itertools

import numpy as np

LENGTHS = (0.1, 0.2, 0.4, 0.8, 3.0)  # over which the score changes, as shares of a range
NOISES = (0.03, 0.1, 0.3, 1.0)  # the variance of one seed's score, beside the surface's own
MAX_POINTS = 500


def smoothed(places: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A Gaussian process's mean at `places`, [points, axes] within 0 to 1, in no particular unit.

    Its lengths and noise are those under which the scores are likeliest, found axis by axis.
    """
    finite = np.isfinite(scores)
    if not finite.any():
        return np.zeros(len(scores))
    # How bad the worst are says nothing of where the best is.
    y = np.maximum(scores, np.quantile(scores[finite], 0.1))
    y = (y - y.mean()) / (y.std() or 1)
    gaps = (places[:, None] - places) ** 2

    def fit(lengths: np.ndarray, noise: float) -> tuple[float, np.ndarray]:
        distance = np.sqrt(3 * gaps @ lengths**-2)
        alike = (1 + distance) * np.exp(-distance)  # Matérn 3/2
        noisy = alike + noise * np.eye(len(y))
        weights = np.linalg.solve(noisy, y)
        return y @ weights + np.linalg.slogdet(noisy)[1], alike @ weights

    lengths, noise = np.full(places.shape[1], LENGTHS[2]), NOISES[2]
    for _, axis in itertools.product(range(2), range(len(lengths))):
        others = np.arange(len(lengths)) != axis
        tried = (np.where(others, lengths, length) for length in LENGTHS)
        lengths = min(tried, key=lambda own: fit(own, noise)[0])
        noise = min(NOISES, key=lambda own: fit(lengths, own)[0])
    return fit(lengths, noise)[1]
