"""Waits that grow."""

import zlib


def backed_off(first: float, factor: float, step: int, longest: float, seed: str) -> float:
    """`first`, multiplied for each step after the first, then stretched by up to as much again.

    The stretch depends only on `seed`, and keeps those that began together from acting in step.
    """
    try:
        wait = first * float(factor) ** (step - 1)
    except OverflowError:
        return longest
    return float(min(wait * (1 + zlib.crc32(f"{seed}/{step}".encode()) / 2**32), longest))
