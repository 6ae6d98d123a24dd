"""How far the difference between two models' scores depends on which videos they were scored on."""

import numpy as np

from actspan.evaluation.comparison import Comparison
from actspan.evaluation.matching import average_precision

RESAMPLES = 1000
VALUES_AT_ONCE = 1 << 22


def paired_interval(first: Comparison, second: Comparison) -> tuple[float, float]:
    """95% bounds on the first's mAP less the second's. Both see the same videos, drawn with replacement."""
    videos, random = len(first.videos), np.random.default_rng(0)
    largest = max(videos, *map(len, first.by_class + second.by_class))
    batches = np.array_split(np.arange(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * largest // VALUES_AT_ONCE))
    differences = []
    for batch in batches:
        draws = random.multinomial(videos, np.full(videos, 1 / videos), len(batch))
        differences.append(resampled_map(first, draws) - resampled_map(second, draws))
    low, high = np.quantile(np.concatenate(differences), [0.025, 0.975])
    return float(low), float(high)


def resampled_map(compared: Comparison, draws: np.ndarray) -> np.ndarray:
    """[resamples], from how often each video is drawn, [resamples, videos]."""
    total, present = np.zeros(len(draws)), np.zeros(len(draws))
    for label, own in enumerate(compared.by_class):
        truths = draws[:, compared.true_videos[compared.true.labels == label]].sum(1)
        repeats = draws[:, compared.found_videos[own]]
        total += average_precision(compared.hits[:, own], truths.clip(1), repeats).mean(1)
        present += truths > 0
    return total / present.clip(1)
