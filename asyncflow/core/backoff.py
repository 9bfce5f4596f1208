"""Exponential backoff, with jitter."""

import zlib


def backed_off(first: float, factor: float, step: int, longest: float, seed: str) -> float:
    """`first * factor ** (step - 1)`, plus up to 100% of jitter, and at most `longest`.

    The jitter depends only on `seed`. It keeps waits that began together from ending together.
    """
    try:
        wait = first * float(factor) ** (step - 1)
    except OverflowError:
        return longest
    return float(min(wait * (1 + zlib.crc32(f"{seed}/{step}".encode()) / 2**32), longest))
