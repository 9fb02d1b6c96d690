"""How a probe says no."""


class Failed(Exception):
    """The environment gave a wrong answer."""


class NoDevice(Exception):
    """The framework finds no device."""


class TooFewDevices(Exception):
    """The check needs more cards than there are."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failed(otherwise)
