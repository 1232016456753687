"""Tests that take minutes, or repeat a quicker one at its full size, run only on request."""

import os

import pytest

RUNS_SLOW = bool(os.environ.get("WHOSAID_SLOW_TESTS"))
SLOW = pytest.mark.skipif(not RUNS_SLOW, reason="slow; set WHOSAID_SLOW_TESTS=1")
