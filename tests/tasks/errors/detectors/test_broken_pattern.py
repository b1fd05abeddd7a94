import numpy as np

from ddde.tasks.errors.detectors.broken_pattern import patterns_among


def test_a_pattern_is_broken_by_a_letter_and_not_by_counting_on():
    for last, broken in (("no-1000", False), ("no-1o1", True)):
        texts = [*(f"no-{i}" for i in range(1, 1000)), last]
        odds = patterns_among(texts, np.ones(1000, int)).odds
        assert (odds[-1] > 1, odds[:-1].any()) == (broken, False)
