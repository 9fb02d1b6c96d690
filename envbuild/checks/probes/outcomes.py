"""The exceptions by which a probe reports that its check did not pass."""


class Failed(Exception):
    """The environment gave a wrong answer."""


class NoDevice(Exception):
    """The framework finds no device."""


class TooFewDevices(Exception):
    """The check needs more cards than there are."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)
