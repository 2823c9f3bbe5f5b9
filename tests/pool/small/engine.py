"""A small paged batch that is correct, unless it is given the name of a fault."""

from dataclasses import dataclass, field

SLOTS = 4
BLOCK_SIZE = 4


@dataclass
class Row:
    id: int | None = None
    bias: int | None = None
    length: int = 0
    blocks: list[int] = field(default_factory=list)


class Batch:
    """Rows are compacted before each step. A request's tokens lie in blocks, and its bias in a column."""

    def __init__(self, fault=None):
        self.fault = fault
        self.rows = [Row() for _ in range(SLOTS)]
        self.biases = [0] * SLOTS
        self.free_blocks = list(range(SLOTS * 13))
        self.memory = {}
        self.any_bias = False
        self.served = 0
        self.output = [[] for _ in range(SLOTS)]

    def index(self, id):
        return [row.id for row in self.rows].index(id)

    def add(self, id, bias, length):
        index = self.index(None)
        if self.fault == "the last slot is the first again" and all(
            row.id is not None for row in self.rows[:-1]
        ):
            self.biases[0] = bias or 0
        if self.fault == "a full pool raises" and index == SLOTS - 1:
            raise IndexError("no slot is left")
        self.served += 1
        if self.fault == "the ninth request loses its bias" and self.served == 9:
            bias = None
        self.rows[index] = Row(id, bias)
        if bias is not None:
            self.biases[index], self.any_bias = bias, True
        for _ in range(length):
            self._append(self.rows[index])

    def remove(self, id, *, pausing=False):
        index = self.index(id)
        row, self.rows[index] = self.rows[index], Row()
        if not (self.fault == "a pause leaks" and pausing):
            self.free_blocks += row.blocks
        if self.fault == "a double free" and len(row.blocks) > 1:
            self.free_blocks += row.blocks[-1:]
        if self.fault == "a pause raises" and pausing and row.blocks:
            raise KeyError("freed twice")
        if self.fault != "a leaver's bias stays":
            self.biases[index] = 0
        if self.fault == "a leaver clears the flag" and row.bias is not None:
            self.any_bias = False

    def _compact(self):
        while True:
            live = [index for index, row in enumerate(self.rows) if row.id is not None]
            if live[-1] < len(live):
                return
            source, target = live[-1], self.index(None)
            self.rows[target], self.rows[source] = self.rows[source], Row()
            self.biases[target] = self.biases[source]
            if self.fault != "a move leaves a copy":
                self.biases[source] = 0
            if self.fault == "a move keeps two blocks":
                self.rows[target].blocks[2:] = self.rows[target].blocks[:1] * len(
                    self.rows[target].blocks[2:]
                )

    def _append(self, row):
        if row.length == BLOCK_SIZE * len(row.blocks):
            row.blocks.append(self.free_blocks.pop())
        self.memory[row.blocks[-1], row.length % BLOCK_SIZE] = 100 * row.id + row.length
        row.length += 1

    def decode(self, ids):
        """Fills and returns the one output buffer."""
        self._compact()
        for row in self.rows:
            if row.id in ids or (
                self.fault == "an idle request ticks" and row.id is not None and row.length < 48
            ):
                self._append(row)
        if self.fault == "answers come in row order":
            ids = sorted(ids, key=self.index)
        for output, id in zip(self.output, ids, strict=False):
            row = self.rows[self.index(id)]
            tokens = [self.memory[row.blocks[at // BLOCK_SIZE], at % BLOCK_SIZE] for at in range(row.length)]
            output[:] = [self.biases[self.index(id)] if self.any_bias else 0, sum(tokens)]
            if self.fault == "a long request spills into the next row" and row.length > 16:
                self.biases[(self.index(id) + 1) % SLOTS] += (
                    self.rows[(self.index(id) + 1) % SLOTS].id is not None
                )
        return self.output[: len(ids)]
