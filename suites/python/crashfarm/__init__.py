"""Crash tests in pytest. A test takes the fixture `crash`, and gives it two functions on a folder."""

from crashfarm.child import History
from crashfarm.plugin import Crash

__all__ = ["Crash", "History"]
