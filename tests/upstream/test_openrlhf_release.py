"""The masked laws on OpenRLHF's wheel, and each finding from its own function."""

import pytest
import torch

from .masked_helpers import broken_laws, each_of, functions

pytestmark = pytest.mark.download


@pytest.mark.findings
def test_the_findings_in_the_manual(report, seed):
    discounted = each_of("gae.lambd reinforce.gamma", "gaps-inert", prefix="advantages.")
    assert broken_laws(report, "openrlhf==0.11.2", seed) == discounted


@pytest.mark.parametrize(("discount", "expected"), [(1.0, [1, 1]), (0.5, [0.5, 0.25])])
def test_a_tools_answer_is_discounted_as_if_the_policy_had_written_it(discount, expected):
    """The first of two actions, of which the second is rewarded, without and with a masked token between."""
    names = ("get_advantages_and_returns", "get_cumulative_returns")
    own = functions("openrlhf", "0.11.2", "openrlhf/trainer/ppo_utils/experience_maker.py", *names)
    gae, reinforce = [], []
    for mask, rewards in (([[1, 1]], [[0.0, 1.0]]), ([[1, 0, 1]], [[0.0, 0.0, 1.0]])):
        mask, rewards = torch.tensor(mask), torch.tensor(rewards)
        gae.append(own[names[0]](None, 0 * rewards, rewards, mask, 1.0, discount)[0][0, 0].item())
        reinforce.append(own[names[1]](None, rewards, mask, discount)[0, 0].item())
    assert gae == reinforce == expected
