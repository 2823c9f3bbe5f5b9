import re
import runpy
from pathlib import Path

import pytest


def test_the_policy_gradient_example_raises_its_reward(monkeypatch, capsys):
    pytest.importorskip("transformers")
    monkeypatch.setattr("sys.argv", ["policy_gradient.py", "--steps", "8"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "policy_gradient.py"), run_name="__main__")
    rewards = [float(reward) for reward in re.findall(r"reward ([\d.]+)", capsys.readouterr().out)]
    # Chance is 0.5, and the mean of a step's 256 tokens has a standard error of 0.03.
    assert rewards[0] < 0.6
    assert rewards[-1] > 0.7
