import sys

import pytest


@pytest.fixture
def work_of():
    """A function that counts the calls which a job makes, as a measure of work that needs no clock."""

    def count(job):
        calls = 0

        def on_event(*_):
            nonlocal calls
            calls += 1

        sys.setprofile(on_event)
        try:
            job()
        finally:
            sys.setprofile(None)
        return calls

    return count
