import pytest
from pydantic import ValidationError

from roadlake.settings.matching import MatchingSettings


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({"window": window}, "divide a day") for window in ("7 min", "90 s", "0 s", "2 days")),
        ({"max_gap": "0 s"}, "between 1 s and 1 day"),
        ({"engine": "osrm"}, "needs a url"),
        *(
            ({"url": url}, "must be like")
            for url in ("osrm:5000", "http://me:1/2@osrm", "http://[")
        ),
        ({"windows": "1 min"}, "did you mean 'window'"),
    ],
)
def test_wrong_settings_say_what_is_right(given, message):
    with pytest.raises(ValidationError, match=message):
        MatchingSettings(**given)
