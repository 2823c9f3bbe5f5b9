"""SpeechBrain takes each row's length as a share of the width."""

from bystander.harness import Gate, stand_ins
from bystander.properties import PerToken

with stand_ins(lazy=["speechbrain"]):
    from speechbrain.nnet.losses import mse_loss
    from speechbrain.processing.features import InputNormalization

gate = Gate()
FRAMES = PerToken(shape=(2,))


def relative_lengths(mask):
    return mask.sum(1).float() / mask.shape[1]


@gate.masked({"x": FRAMES, "y": FRAMES}, output="scalar", name="mse_loss")
def loss(x, y, mask):
    return mse_loss(x, y, relative_lengths(mask))


@gate.masked({"x": FRAMES}, output="token", name="InputNormalization")
def normalised(x, mask):
    return InputNormalization(norm_type="sentence")(x, relative_lengths(mask))
