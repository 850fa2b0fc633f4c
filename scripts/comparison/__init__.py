"""The parts of `scripts/peers`, which compares wireql with other tools, and of `scripts/overload`."""


class Failure(Exception):
    """A reason that a script cannot go on, in words for whoever runs it."""
