"""Which rows of a sharded axis each rank has, which it needs, and from whom it gets them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple


def share_of(extent: int, ranks: int, rank: int) -> range:
    """As DTensor divides an axis: the last ranks may get fewer rows, or none."""
    most = -(-extent // ranks)
    return range(min(rank * most, extent), min(rank * most + most, extent))


class Need(NamedTuple):
    """A loop over `extent` rows reads from `lowest` to `highest` beyond each."""

    extent: int
    lowest: int
    highest: int
    wraps: bool
    mirrors: bool


class Run(NamedTuple):
    """Rows that go from one rank's shard into a halo."""

    sender: int
    receiver: int
    side: int  # of the receiver's shard: -1 or 1
    source: int  # the first row, in the shard
    target: int  # and in the halo
    length: int


@dataclass(frozen=True)
class Halos:
    """Of one axis of one tensor. Beyond the axis's ends, they go on from its other end."""

    extent: int
    ranks: int
    needs: Sequence[Need]

    def _rows_for(self, need: Need, rank: int) -> Iterator[range]:
        loop = share_of(need.extent, self.ranks, rank)
        first, end = loop.start + need.lowest, loop.stop + need.highest
        if not (loop and self.extent and need.lowest <= need.highest):
            return
        clipped = lambda first, end: range(max(first, 0), min(end, self.extent))
        yield range(first, end) if need.wraps else clipped(first, end)
        if need.mirrors and first < 0:
            yield clipped(0, 1 - first)
        if need.mirrors and end > self.extent:
            yield clipped(2 * self.extent - 1 - end, self.extent)

    def rows(self, rank: int, side: int) -> range:
        own = share_of(self.extent, self.ranks, rank)
        needed = [rows for need in self.needs for rows in self._rows_for(need, rank) if rows]
        if side < 0:
            return range(min([own.start, *(rows.start for rows in needed)]), own.start)
        return range(own.stop, max([own.stop, *(rows.stop for rows in needed)]))

    def runs(self, side: int) -> Iterator[Run]:
        """Of all ranks. A halo that is wider than a neighbour's shard has several."""
        for receiver in range(self.ranks):
            rows = self.rows(receiver, side)
            row = rows.start
            while row < rows.stop:
                place = row % self.extent
                sender = place // len(share_of(self.extent, self.ranks, 0))
                held = share_of(self.extent, self.ranks, sender)
                length = min(held.stop - place, rows.stop - row)
                yield Run(sender, receiver, side, place - held.start, row - rows.start, length)
                row += length
