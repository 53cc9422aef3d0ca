"""A faster way to evaluate LightGBM's trees, after QuickScorer (Lucchese et al., 2015).

LightGBM walks each row down each tree, and the processor guesses about half of the branches wrong.
Here each tree's leaves are the bits of a word. A table holds, for every range of every feature,
the leaves that a value in that range can still reach. The AND of one table row for each feature
leaves exactly one bit in each tree, and numpy does that for all the trees at once.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np

_BITS, _FULL = 32, 0xFFFF_FFFF
# Beyond these, walking the trees is quicker, or the table takes too much memory.
_MAX_FEATURES, _MAX_TABLE_WORDS = 150, 8_000_000
_BLOCK_WORDS, _FEW_ROWS = 80_000, 16
# The bits of LightGBM's "decision_type".
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_SPLIT_FIELDS = ("split_feature", "threshold", "decision_type", "left_child", "right_child")
_CATEGORY_FIELDS = ("cat_boundaries", "cat_threshold")


@dataclass(frozen=True)
class LeafMasks:
    edges: dict[int, np.ndarray]
    """For each feature that is used, the upper ends of its ranges. NaN has the last range."""
    starts: np.ndarray
    """Where each of those features' rows begin in ``table``."""
    table: np.ndarray
    """``[ranges, words]``. The words of each output are adjacent."""
    values: np.ndarray
    """``[words, 33]``: each bit's leaf value, and then 0 for a word with no bit left."""
    output_starts: np.ndarray

    @classmethod
    def of(cls, text: str) -> Self | None:
        """Read a model in LightGBM's text format. Return None if it is better left to LightGBM."""
        head, *blocks = text.partition("end of trees")[0].split("\nTree=")
        trees, about = list(map(_fields, blocks)), _fields(head)
        n_outputs = int(about["num_tree_per_iteration"])
        if "average_output" in about or any(tree.get("is_linear") == "1" for tree in trees):
            return None
        splits, values, output_starts = _Splits(), list[float](), []
        for output in range(n_outputs):
            output_starts.append(len(values) // _BITS)
            for tree in trees[output::n_outputs]:
                splits.add(tree, len(values) // _BITS)
                values += map(float, tree["leaf_value"].split())
                values += [0.0] * (-len(values) % _BITS)
            if len(splits.by_feature) > _MAX_FEATURES or splits.treats_zero_as_missing:
                return None
        edges, n_words = {f: splits.edges(f) for f in splits.by_feature}, len(values) // _BITS
        sizes = [len(own) + 1 for own in edges.values()]
        if not edges or sum(sizes) * n_words > _MAX_TABLE_WORDS:
            return None
        table = np.vstack([splits.table(feature, own, n_words) for feature, own in edges.items()])
        padded = np.pad(np.reshape(values, (-1, _BITS)), ((0, 0), (0, 1)))
        return cls(edges, np.cumsum([0, *sizes[:-1]]), table, padded, np.array(output_starts))

    def margins(self, matrix: np.ndarray) -> np.ndarray:
        columns, n_words = matrix.T.astype(np.float64, order="C"), len(self.values)
        places = np.array([own.searchsorted(columns[f]) for f, own in self.edges.items()])
        places += self.starts[:, None]
        margins = np.empty((len(matrix), len(self.output_starts)))
        offsets = np.arange(0, self.values.size, _BITS + 1)
        size = max(_BLOCK_WORDS // n_words, 1)
        for start in range(0, len(matrix), size):
            words = self._reached(places[:, start : start + size])
            leaves = self.values.take(np.bitwise_count(words - np.uint32(1)) + offsets)
            margins[start : start + size] = np.add.reduceat(leaves, self.output_starts, axis=1)
        return margins

    def _reached(self, places: np.ndarray) -> np.ndarray:
        """AND the table's rows. Many rows take one feature at a time, to stay within the cache."""
        if places.shape[1] <= _FEW_ROWS:
            return np.bitwise_and.reduce(self.table.take(places, axis=0))
        words = self.table.take(places[0], axis=0)
        for own in places[1:]:
            words &= self.table.take(own, axis=0)
        return words


class _Splits:
    """The splits of all trees, by feature, with the leaves that lie to either side of each."""

    def __init__(self) -> None:
        self.by_feature = defaultdict[int, list[tuple[int, int, int, float, bool]]](list)
        """``(word, left leaves, right leaves, threshold, whether NaN goes left)``."""
        self.categories = defaultdict[int, list[int]](list)
        """For each split on a category, those that go left, as the bits of an integer."""
        self.treats_zero_as_missing = False
        self.unused: dict[int, int] = {}
        """For the last word of each tree, the bits that stand for no leaf."""

    def add(self, tree: dict[str, str], first_word: int) -> None:
        n_leaves = int(tree["num_leaves"])
        n_words = -(-n_leaves // _BITS)
        self.unused[first_word + n_words - 1] = _FULL << ((n_leaves - 1) % _BITS + 1) & _FULL
        nodes = list(zip(*(tree.get(key, "").split() for key in _SPLIT_FIELDS), strict=True))
        bounds, sets = (list(map(int, tree.get(k, "").split())) for k in _CATEGORY_FIELDS)
        below = [0] * len(nodes)
        for node in reversed(range(len(nodes))):  # a node comes before its children
            feature, threshold, kind, left, right = nodes[node]
            sides = [below[c] if c >= 0 else 1 << ~c for c in (int(left), int(right))]
            below[node], flags, edge = sides[0] | sides[1], int(kind), float(threshold)
            self.treats_zero_as_missing |= bool(flags & _ZERO_IS_MISSING)
            if flags & _CATEGORICAL:
                own = sets[bounds[int(edge)] : bounds[int(edge) + 1]]
                chosen = sum(word << _BITS * i for i, word in enumerate(own))
                self.categories[int(feature)] += [chosen] * n_words
            nan_left = bool(flags & _DEFAULT_LEFT) if flags & _NAN_IS_MISSING else edge >= 0
            for word in range(n_words):
                masks = sides[0] >> _BITS * word & _FULL, sides[1] >> _BITS * word & _FULL
                self.by_feature[int(feature)].append((first_word + word, *masks, edge, nan_left))

    def edges(self, feature: int) -> np.ndarray:
        """They end in infinity, so that ``searchsorted`` puts only NaN beyond them."""
        if sets := self.categories.get(feature):
            return np.append(np.arange(max(map(int.bit_length, sets)), dtype=float), np.inf)
        return np.unique([np.inf, *(split[3] for split in self.by_feature[feature])])

    def table(self, feature: int, edges: np.ndarray, n_words: int) -> np.ndarray:
        words, *sides, thresholds, nan_left = map(
            np.array, zip(*self.by_feature[feature], strict=True)
        )
        no_left, no_right = (~side.astype(np.uint32) for side in sides)
        table: np.ndarray = np.full((len(edges) + 1, n_words), _FULL, np.uint32)
        if sets := self.categories.get(feature):
            for word, chosen, *masks in zip(words, sets, no_right, no_left, strict=True):
                packed = np.frombuffer(chosen.to_bytes(len(table) // 8 + 1, "little"), np.uint8)
                goes_left = np.unpackbits(packed, count=len(table), bitorder="little")
                table[:, word] &= np.where(goes_left, *masks)
        else:
            places, above = edges.searchsorted(thresholds), table.copy()
            np.bitwise_and.at(table, (places, words), no_right)
            np.bitwise_and.at(above, (places + 1, words), no_left)
            table = np.bitwise_and.accumulate(table[::-1])[::-1] & np.bitwise_and.accumulate(above)
            table[-1] = _FULL
            np.bitwise_and.at(table[-1], words, np.where(nan_left, no_right, no_left))
        table[:, list(self.unused)] &= ~np.array(list(self.unused.values()), np.uint32)
        return table


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}
