import layers

from bystander.harness import Gate
from bystander.properties import PerToken

gate = Gate()
X = {"x": PerToken()}

for name in (
    *("plain_mean", "python_count", "item_count", "written_in_place", "last_column", "through_numpy"),
    *("forgotten_argument", "first_nan", "one_too_many", "guessed_mask", "raises"),
):
    gate.masked(X, output="scalar")(getattr(layers, name))
gate.masked(X, output="scalar", grad="x")(layers.only_the_gradient)
gate.masked(X, output="scalar", also="split-adds-up")(layers.local_count)
gate.masked(X, output="scalar", even_parts=True)(layers.gradient_of_each_part)
gate.masked(X, output="scalar", ranks="sum")(layers.largest_on_each_rank)
gate.stream(X)(layers.forgetful)
gate.stream(X)(layers.two_ways)
MODEL = layers.Model()
gate.masked({"x": PerToken(shape=(2,))}, output="token", name="model")(lambda x, mask: MODEL(x))
