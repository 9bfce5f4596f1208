"""What workers run. It imports nothing, so that a bare worker pays for nothing."""


def add_one(value: int) -> int:
    return value + 1


async def add_one_on_loop(value: int) -> int:
    return value + 1


def burn(rounds: int) -> int:
    return sum(number * number % 7 for number in range(rounds))
