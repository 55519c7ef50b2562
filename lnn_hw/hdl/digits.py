"""Constant weights as signed digits."""


def signed_digits(weight: int) -> list[tuple[int, int]]:
    """The fewest `(position, sign)` whose powers of two add up to the weight.

    Where plain binary is as short it is preferred, since it needs no complement.
    """
    sign, size = (-1, -weight) if weight < 0 else (1, weight)
    # The canonical signed digits are where 3w and w differ.
    plus, minus = (3 * size & ~size) >> 1, (size & ~(3 * size)) >> 1
    if size.bit_count() <= (plus | minus).bit_count():
        plus, minus = size, 0
    both = plus | minus
    return [
        (k, sign if plus >> k & 1 else -sign) for k in range(both.bit_length()) if both >> k & 1
    ]
