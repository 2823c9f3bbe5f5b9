"""A paged cache: each request's tokens live in blocks that it takes from a shared pool. It has a bug."""

BLOCK_TOKENS = 2


class PagedCache:
    def __init__(self, block_count: int) -> None:
        self.blocks: list[list[int]] = [[] for _ in range(block_count)]
        self.free_blocks = list(range(block_count))
        self.tables: dict[int, list[int]] = {}

    def append(self, request: int, token: int) -> None:
        table = self.tables.setdefault(request, [])
        if not table or len(self.blocks[table[-1]]) == BLOCK_TOKENS:
            table.append(self.free_blocks.pop())
        self.blocks[table[-1]].append(token)

    def read(self, request: int) -> list[int]:
        return [token for block in self.tables.get(request, []) for token in self.blocks[block]]

    def release(self, request: int) -> None:
        for block in self.tables.pop(request, []):
            if len(self.blocks[block]) == BLOCK_TOKENS:
                self.blocks[block].clear()
            self.free_blocks.append(block)
