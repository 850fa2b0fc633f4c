"""The parts of `scripts/peers`, which compares wireql with other tools on a file and on a live link."""


class Failure(Exception):
    """A reason that the comparison cannot go on, in words for whoever runs it."""
