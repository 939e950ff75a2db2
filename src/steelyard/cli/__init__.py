"""The command line. Importing it loads no numerical library, so that help is quick."""

from .app import main

__all__ = ["main"]
