"""The tests of each method of search once more, now that a stray index would raise IndexError."""

from test_searches import *  # noqa: F403
