"""The `bosquet` command. A module a command; each imports its heavy libraries when it runs."""

from bosquet.cli.app import main

__all__ = ["main"]
