"""The output layer's oracle, against values worked by hand and against its own finite differences."""

import math

import pytest

from bystander.reference import Distribution, OutputLayer


def test_logits_of_log_1_and_log_9_at_temperature_2_give_a_quarter_and_three_quarters():
    layer = OutputLayer([[0.0], [math.log(3)], [5.0]], [0.0, 0.0, -math.inf], scale=2)
    softmax = Distribution(layer, [1.0], temperature=2)
    assert [softmax.logprob(token) for token in (0, 1, 2, -100)] == pytest.approx(
        [math.log(1 / 4), math.log(3 / 4), -math.inf, 0]
    )
    assert softmax.entropy == pytest.approx(math.log(4) - 3 / 4 * math.log(3))
    assert softmax.bias_gradient([(0, 1.0), (-100, 7.0)], 0) == pytest.approx([3 / 4, -3 / 4, 0])


@pytest.mark.parametrize("softcap", [None, 2.0])
def test_the_gradient_is_the_slope_of_the_loss(softcap):
    bias, labels, step = [0.3, -1.0, 2.0], [(0, 2.0), (2, -0.5), (0, 1.0)], 1e-6

    def moved(token, by):
        shifted = [value + by * (place == token) for place, value in enumerate(bias)]
        return Distribution(OutputLayer([[1, 0], [2, 1], [-1, 1]], shifted, 0.5, softcap), [0.4, -1], 0.7)

    def loss(softmax):
        return sum(factor * softmax.logprob(token) for token, factor in labels) + 3 * softmax.entropy

    slopes = [(loss(moved(token, step)) - loss(moved(token, -step))) / (2 * step) for token in range(3)]
    assert moved(0, 0).bias_gradient(labels, 3) == pytest.approx(slopes)
