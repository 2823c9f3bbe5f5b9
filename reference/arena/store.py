"""Where models lie in a store that closes every gap at once."""

from typing import NamedTuple


class Extent(NamedTuple):
    state_offset: int = 0
    state_count: int = 0
    arc_offset: int = 0
    arc_count: int = 0


class Store:
    """Offsets are never kept, only summed from the order of arrival, so none can be relocated wrongly."""

    def __init__(self) -> None:
        self._sizes: dict[int, tuple[int, int]] = {}
        self._issued: set[int] = set()

    @property
    def freed_ids(self) -> set[int]:
        return self._issued - set(self._sizes)

    def may_issue(self, model_id: int) -> bool:
        """A new model takes a freed id if there is one, and otherwise one that was never used."""
        if self.freed_ids:
            return model_id in self.freed_ids
        return model_id >= 0 and model_id not in self._issued

    def add(self, model_id: int, state_count: int, arc_count: int) -> None:
        self._sizes[model_id] = (state_count, arc_count)
        self._issued.add(model_id)

    def remove(self, model_id: int) -> None:
        del self._sizes[model_id]

    def extent(self, model_id: int) -> Extent:
        """A live model starts where those that came before it end. Any other slot is empty."""
        state_offset = arc_offset = 0
        for other, (state_count, arc_count) in self._sizes.items():
            if other == model_id:
                return Extent(state_offset, state_count, arc_offset, arc_count)
            state_offset += state_count
            arc_offset += arc_count
        return Extent()
