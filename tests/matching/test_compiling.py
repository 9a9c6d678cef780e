"""A compiled function that is cached on disk follows the numbers that it takes from other files."""

import importlib
import sys

_USER = """
from limits_of_user import LIMIT
from roadlake.matching.kernels.compiling import kernel

@kernel
def limit():
    return LIMIT
"""


def test_a_changed_number_of_another_file_is_compiled_in(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "user_of_limits.py").write_text(_USER)
    for limit, is_cached in [(7, False), (70, False), (7, True)]:
        (tmp_path / "limits_of_user.py").write_text(f"LIMIT = {limit}\n")
        importlib.invalidate_caches()
        function = importlib.import_module("user_of_limits").limit

        assert (function(), bool(function.stats.cache_hits)) == (limit, is_cached)
        del sys.modules["user_of_limits"], sys.modules["limits_of_user"]
