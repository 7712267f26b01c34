"""Places a run's intermediate tensors in one block of memory, so that those which are never needed together overlap."""

import bisect

_ALIGNMENT = 64  # bytes: a cache line, since a vector that straddles two takes twice as long to load


class Arena:
    """An allocator that is run while a plan is made. `size` is the most that it ever reached."""

    def __init__(self) -> None:
        self.size = 0
        self._top = 0  # everything from here on is free
        self._gaps: list[tuple[int, int]] = []  # the start and end of each free range below that, in order

    def allocate(self, size: int) -> "Block":
        size = -(-size // _ALIGNMENT) * _ALIGNMENT
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                return Block(self, start, size)
        self._top += size
        self.size = max(self.size, self._top)
        return Block(self, self._top - size, size)

    def free(self, start: int, end: int) -> None:
        index = bisect.bisect(self._gaps, (start, end))
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if end == self._top:
            self._top = start
        else:
            self._gaps.insert(index, (start, end))


class Block:
    """A tensor and its views refer to their block, which is free again when the last of them is dropped."""

    __slots__ = ("arena", "offset", "size")

    def __init__(self, arena: Arena, offset: int, size: int) -> None:
        self.arena, self.offset, self.size = arena, offset, size

    def __del__(self) -> None:
        if self.size:
            self.arena.free(self.offset, self.offset + self.size)
