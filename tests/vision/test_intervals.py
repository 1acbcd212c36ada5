import numpy as np
import pytest
from scipy import stats

from hotloop.vision import intervals


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 10), (350, 359), (40, 40), (1, 1)])
def test_independent_images_get_wilsons_interval(right, count):
    found = intervals.of_accuracy(np.arange(count) < right, np.arange(count))
    assert found == pytest.approx(
        stats.binomtest(right, count).proportion_ci(method="wilson"), abs=1e-6
    )


def test_the_losss_interval_is_students():
    losses = np.random.default_rng(0).gamma(9, size=12)
    expected = stats.ttest_1samp(losses, 0).confidence_interval()
    assert intervals.of_loss(losses, np.arange(12)) == pytest.approx(expected)
    assert intervals.of_loss(losses, np.zeros(12)) is None


@pytest.mark.parametrize(("patients", "images"), [(8, 30), (40, 5), (300, 2)])
def test_it_covers_the_truth_where_a_patients_images_fare_alike(patients, images):
    generator, families = np.random.default_rng(0), np.arange(patients).repeat(images)
    covered = []
    for _ in range(400):
        right = generator.random(len(families)) < generator.beta(2.4, 0.6, patients)[families]
        low, high = intervals.of_accuracy(right, families)
        covered.append(low <= 0.8 <= high)
    assert 0.88 < np.mean(covered) < 0.99
