"""The gate of the stored reports that hold a cause, and planted mistakes."""

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()


@gate.masked({"x": PerToken()}, output="scalar")
def mean(x, mask):
    return (x * mask).mean()
