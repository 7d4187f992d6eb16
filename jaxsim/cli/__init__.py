"""The `jaxsim` command: arguments in, tables and files out.

Nothing here imports JAX until a command is chosen, so that `jaxsim --help` answers at once.
"""

from jaxsim.cli.app import main

__all__ = ["main"]
