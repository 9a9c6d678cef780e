import pytest

from roadlake.base.failures import in_halves


def inverses(numbers):
    return [1 / number for number in numbers]


def test_halving_sets_aside_only_the_items_to_blame_and_keeps_the_order():
    parts = in_halves([1, 2, 0, 4, 5, 0], inverses, lambda *_: [None], on=(ZeroDivisionError,))

    assert [each for part in parts for each in part] == [1, 0.5, None, 0.25, 0.2, None]


@pytest.mark.parametrize(("on", "but"), [((KeyError,), ()), ((Exception,), (ZeroDivisionError,))])
def test_halving_raises_the_errors_that_blame_no_item(on, but):
    with pytest.raises(ZeroDivisionError):
        in_halves([1, 0], inverses, lambda *_: [None], on, but)
