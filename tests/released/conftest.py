import pytest


@pytest.fixture(autouse=True)
def unedited(as_released):
    """These tests hold what the next release promises, so today's code stands for that release."""
