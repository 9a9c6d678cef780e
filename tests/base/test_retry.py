import pytest

from roadlake.base.retry import backoff_s, despite, despite_conflicts
from roadlake.errors import ConflictError, InputError, ServiceError


def failing(*errors):
    """Work that raises these, one at each call, and then succeeds."""
    left = list(errors)

    def work():
        if left:
            raise left.pop(0)
        return "done"

    return work


def test_wait_doubles_from_the_first_up_to_the_longest():
    assert [backoff_s(failures, 5, 30) for failures in (1, 2, 3, 4, 10**6)] == [5, 10, 20, 30, 30]


def test_last_error_is_raised_when_the_tries_are_used_up():
    waits, work = [], failing(*map(ServiceError, "abcde"))
    with pytest.raises(ServiceError, match="d"):
        despite(ServiceError, work, 4, 1, 3, sleep=waits.append)
    assert waits == [1, 2, 3]


@pytest.mark.parametrize(
    "options", [{"unless": lambda error: True}, {"first_s": 100, "within_s": 50}]
)
def test_no_wait_begins_that_is_in_vain(options):
    with pytest.raises(ServiceError):
        despite(ServiceError, failing(ServiceError()), sleep=pytest.fail, **options)


def test_only_conflicts_are_tried_again_however_many():
    assert despite_conflicts(failing(*[ConflictError()] * 2000)) == "done"
    with pytest.raises(InputError):
        despite_conflicts(failing(ConflictError(), InputError()))
