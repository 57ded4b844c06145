"""The frequencies of draws against distributions written out pair by pair."""

import numpy as np
import pytest
from scipy.stats import chisquare

from margrave.options import LOOPS
from margrave.solvers.sampled.loops import Sampler, draw_pairs
from margrave.solvers.sampled.settings import Settings

LABELS = np.array([2, 0, 1, 1, -1, 0, 2, 2, 1, 0.5, 0, 1], np.float32)
GROUPS = np.array(list("abacabaddeaa"))  # scattered; b, c, d and e are small, or all tied
WEIGHTS = np.array([1, 2, 0, 0.5, 3, 1, 1, 9, 0.1, 0, 2, 1])
COUNT = len(LABELS)  # as a row's number it stands for none


def drawn(loop, labels, weights, groups, steps=400_000):
    settings = Settings(loop=loop, rank_step_probability=0.3)
    sampler, pairs = (
        Sampler(settings, labels, labels > 0, weights, groups),
        np.empty((steps, 2), "i"),
    )
    draw_pairs(sampler.index, sampler.loop(5, 1), 0, pairs)
    return pairs


def distribution(loop, weights):
    def among(chosen):
        return weights * chosen / (weights @ chosen)

    chances = np.zeros((COUNT + 1, COUNT + 1))
    if loop.startswith("combined"):
        pair_loop = "roc" if loop.endswith("roc") else "rank"
        return 0.3 * distribution(pair_loop, weights) + 0.7 * distribution("stochastic", weights)
    if loop == "stochastic":
        chances[:-1, -1] = weights / weights.sum()
    elif loop == "balanced-stochastic":
        chances[:-1, -1] = (among(LABELS > 0) + among(LABELS <= 0)) / 2
    elif loop == "roc":
        chances[:-1, :-1] = np.outer(among(LABELS > 0), among(LABELS <= 0))
    else:
        firsts = weights / weights.sum()
        if loop == "query-norm-rank":
            firsts = np.mean([among(name == GROUPS) for name in set(GROUPS[weights > 0])], axis=0)
        for row, chance in enumerate(firsts):
            partners = (GROUPS[row] == GROUPS) & (LABELS[row] != LABELS)
            if weights @ partners:
                chances[row, :-1] = chance * among(partners)
            else:
                chances[-1, -1] += chance
    return chances


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.sign(WEIGHTS)])
@pytest.mark.parametrize("loop", LOOPS)
def test_frequencies_match_the_distribution(loop, weights):
    pairs, counts = drawn(loop, LABELS, weights, GROUPS), np.zeros((COUNT + 1, COUNT + 1))
    np.add.at(counts, tuple(pairs.T), 1)
    expected = distribution(loop, np.ones(COUNT) if weights is None else weights) * len(pairs)
    assert not counts[expected == 0].any()
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_balanced_steps_take_the_positive_first():
    positive = LABELS[drawn("balanced-stochastic", LABELS, None, None, 100)[:, 0]] > 0
    assert positive.tolist() == [True, False] * 50


@pytest.mark.parametrize("label", [1, -1])
@pytest.mark.parametrize("loop", ["roc", "rank", "query-norm-rank"])
def test_a_block_of_one_label_has_no_pairs(loop, label):
    assert (drawn(loop, np.full(5, label), None, None, 100) == -1).all()


def test_a_rare_partner_is_always_found():
    labels = np.zeros(100_000)
    labels[77] = 1
    assert (drawn("query-norm-rank", labels, None, None, 1000) == 77).any(axis=1).all()


@pytest.mark.parametrize("loop", ["roc", "rank"])
def test_weights_lost_in_rounding_still_give_true_pairs(loop):
    weights = np.where(LABELS == -1, 1e30, 1e-30)
    first, second = LABELS[drawn(loop, LABELS, weights, None, 1000).T]
    assert (first != second).all()
