"""The `jaxsim` command: arguments in, tables and files out."""

from jaxsim.cli.commands import main

__all__ = ["main"]
