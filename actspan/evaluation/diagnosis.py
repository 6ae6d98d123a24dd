"""Why a score is not higher, after DETAD (Alwassel et al., 2018)."""

from typing import NamedTuple

import numpy as np

from actspan.evaluation.comparison import Comparison
from actspan.evaluation.matching import average_precision, interpolated_precision
from actspan.evaluation.protocols import protocol_named
from actspan.temporal.segments import overlap_pairs, tiou

KINDS = ("correct", "background", "wrong class", "poor bounds", "duplicate")
CORRECT, BACKGROUND, WRONG_CLASS, POOR_BOUNDS, DUPLICATE = range(len(KINDS))
BACKGROUND_BELOW_TIOU = 0.1
LENGTH_GROUPS = 5
RECALLS = np.linspace(0, 1, 101)


class LengthGroup(NamedTuple):
    shortest_seconds: float
    longest_seconds: float
    segments: int
    missed: float  # in percent, by the confident detections, over all tIoUs
    never_found: float  # by any detection


def kinds_of(compared: Comparison) -> np.ndarray:
    """[tious, detections], into `KINDS`. DETAD's confusion, with both errors, counts as a wrong class."""
    rules, found, true = protocol_named(compared.protocol), compared.found, compared.true
    bounds, true_bounds = rules.detection_bounds(found.bounds), rules.truth_bounds(true.bounds)
    detections, truths = overlap_pairs(compared.true_videos, true_bounds, compared.found_videos, bounds)
    best = np.zeros((2, len(found)))
    is_other = (found.labels[detections] != true.labels[truths]).astype(np.int64)
    np.maximum.at(best, (is_other, detections), tiou(bounds[detections], true_bounds[truths]))
    own, other = best
    thresholds = np.array(compared.tious)[:, None]
    cases = [
        (compared.hits, CORRECT),
        (own >= thresholds, DUPLICATE),
        (other >= thresholds, WRONG_CLASS),
        (own >= BACKGROUND_BELOW_TIOU, POOR_BOUNDS),
        (other >= BACKGROUND_BELOW_TIOU, WRONG_CLASS),
    ]
    return np.select([holds for holds, _ in cases], [np.int8(kind) for _, kind in cases], np.int8(BACKGROUND))


def map_costs(compared: Comparison, kinds: np.ndarray) -> np.ndarray:
    """[kinds]: the points of mAP that dropping each kind of false positive would gain."""
    dropped = np.array([-1, *range(1, len(KINDS))])[:, None]
    without = [
        average_precision(hits[None, own], truths, own_kinds[own] != dropped)
        for own, truths in zip(compared.by_class, compared.truths, strict=True)
        for hits, own_kinds in zip(compared.hits, kinds, strict=True)
    ]
    means = np.mean(without, axis=(0, 2))
    return means - means[CORRECT]


def precision_curves(compared: Comparison) -> np.ndarray:
    """[classes, tious, RECALLS]: the best precision at that recall or more."""
    curves = np.zeros((len(compared.classes), len(compared.tious), len(RECALLS)))
    for own_curves, own, truths in zip(curves, compared.by_class, compared.truths, strict=True):
        needed = np.ceil(RECALLS * truths - 1e-9).astype(np.int64).clip(1)
        for curve, hits in zip(own_curves, compared.hits[:, own], strict=True):
            precision = interpolated_precision(hits[hits], np.flatnonzero(hits) + 1)
            curve[:] = np.append(precision, 0)[np.minimum(needed - 1, len(precision))]
    return curves


def found_scores(compared: Comparison) -> np.ndarray:
    """[tious, truths]: the score of the detection that takes each, or minus infinity."""
    scores = np.full((len(compared.tious), len(compared.true)), -np.inf)
    thresholds, detections = np.nonzero(compared.hits)
    scores[thresholds, compared.matches[thresholds, detections]] = compared.found.scores[detections]
    return scores


def misses_by_length(compared: Comparison, score_threshold: float) -> list[LengthGroup]:
    """In groups of about equal size. Equal lengths stay together."""
    lengths, scores = compared.true.lengths.round(3), found_scores(compared)
    edges = np.quantile(lengths, np.arange(1, LENGTH_GROUPS) / LENGTH_GROUPS)
    groups = np.searchsorted(edges, lengths)
    return [
        LengthGroup(
            lengths[own].min(),
            lengths[own].max(),
            int(own.sum()),
            100 * (scores[:, own] < score_threshold).mean(),
            100 * np.isinf(scores[:, own]).mean(),
        )
        for own in (groups == group for group in np.unique(groups))
    ]
