"""`Trainer` takes one step over a batch, in a window of accumulation that the batch fills or leaves short."""

from tempfile import gettempdir

from torch.nn.utils import parameters_to_vector
from torch.utils.data import StackDataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from bystander.harness import Gate
from bystander.properties import PerRow, PerToken

WITH_DEPS = True
WITH_PACKAGES = ["accelerate"]

gate = Gate()
config = BertConfig(8, 4, 1, 1, 4, hidden_dropout_prob=0, attention_probs_dropout_prob=0)  # A tiny one.
sgd = {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "num_train_epochs": 1, "save_strategy": "no"}
inputs = {"ids": PerToken(1, 7, dtype=int), "labels": PerRow(0, 1, dtype=int)}

for name, spare in {"full_window": 0, "short_window": 1}.items():

    @gate.masked(inputs, output="scalar", skip="idle-row-inert", even_parts=True, max_tokens=16, name=name)
    def weights(ids, labels, mask, micro_batch_size, spare=spare):
        args = TrainingArguments(gettempdir(), per_device_train_batch_size=micro_batch_size, **sgd)
        args.gradient_accumulation_steps = len(ids) // micro_batch_size + spare
        rows = StackDataset(input_ids=ids, attention_mask=mask, labels=labels)
        Trainer(model := BertForSequenceClassification(config), args, train_dataset=rows).train()
        return parameters_to_vector(model.parameters())
