"""A pseudorandom permutation that is computed per index, in constant memory and without initialization."""

from math import isqrt

from xxhash import xxh3_64_intdigest

_FEISTEL_ROUNDS = 8


class Permutation:
    """A permutation of range(size) that depends only on `seeds`: a Feistel network over the next square number."""

    def __init__(self, size: int, *seeds: int) -> None:
        # A network with a very small radix is biased towards some orders.
        self.size, self._radix = size, max(isqrt(size - 1) + 1, 5)
        self._keys = [xxh3_64_intdigest(repr((size, seeds, index)).encode()) for index in range(_FEISTEL_ROUNDS)]

    def __getitem__(self, index: int) -> int:
        if not 0 <= index < self.size:
            raise IndexError(index)
        radix = self._radix
        while True:
            left, right = divmod(index, radix)
            for key in self._keys:
                left, right = right, (left + xxh3_64_intdigest(right.to_bytes(8, "little"), key)) % radix
            # Cycle walking: repeating until the result is in range keeps the mapping bijective.
            if (index := left * radix + right) < self.size:
                return index
