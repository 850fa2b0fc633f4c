"""The implementation of `benches/peers` and `benches/overload`.

The modules named `peers_*` and `overload_*` belong to one script each. The other modules are shared.
"""


class BenchmarkError(Exception):
    """An error that stops a benchmark. The message is printed for the user, without a traceback."""
