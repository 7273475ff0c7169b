"""Tutti's Python client."""

from tutti.errors import TuttiError

__all__ = ["TuttiError"]
