"""OLMo-core's `train_batch` on a tiny model under DDP. A mock takes the metrics that a trainer would log."""

from functools import cache
from unittest.mock import Mock

from olmo_core.nn.transformer import TransformerConfig
from olmo_core.optim import AdamWConfig
from olmo_core.train.train_module import TransformerDataParallelConfig, TransformerTrainModule

from bystander.harness import Gate
from bystander.properties import PerToken

WITH_DEPS = True

gate = Gate()
config = TransformerConfig.llama_like(d_model=8, vocab_size=8, n_layers=1, n_heads=1)
ddp = TransformerDataParallelConfig(name="ddp")
# A process may build only one mesh of ranks.
module = cache(lambda: TransformerTrainModule(config.build(), AdamWConfig(), 16, 16, dp_config=ddp))
options = {"skip": "idle-row-inert", "min_tokens": 2, "max_tokens": 16, "exact": False}


@gate.masked({"ids": PerToken(0, 7, dtype=int)}, output="scalar", ranks="same", even_parts=True, **options)
def gradients(ids, mask, micro_batch_size):
    module()._trainer, module().rank_microbatch_size = Mock(), micro_batch_size * ids.shape[1]
    module().zero_grads()
    module().train_batch({"input_ids": ids, "label_mask": mask})
    return {name: weight.grad for name, weight in module().model.named_parameters()}
