"""Load the Python code that users name in their settings."""

import ast
import hashlib
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from roadlake.errors import SettingsError
from roadlake.settings.base import suggestion


def load_plugin(reference: str, project_dir: Path) -> Callable[..., Any]:
    """Find `module:name` in the project's folder or, failing that, among installed packages."""
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise SettingsError(f"{reference!r} names no Python code. Write it like module:function.")
    try:
        module = _import(module_name, project_dir.resolve())
    except Exception as error:
        raise SettingsError(
            f"Cannot load {reference}: {type(error).__name__}: {error}. Mend the module, which "
            f"must be in {project_dir} or installed."
        ) from error
    plugin = getattr(module, name, None)
    if not callable(plugin):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise SettingsError(f"{module_name} has no function {name!r}; {suggestion(name, known)}")
    return plugin


def plugin_source(reference: str, project_dir: Path) -> bytes:
    """The module's text if it is in the project's folder. Nothing is imported."""
    stem = project_dir.joinpath(*reference.partition(":")[0].split("."))
    files = (stem / "__init__.py", stem.with_suffix(".py"))
    return next((file.read_bytes() for file in files if file.is_file()), b"")


def without_comments(source: bytes) -> bytes:
    """Python code in a form that no comment or layout changes."""
    try:
        return ast.unparse(ast.parse(source)).encode()
    except (SyntaxError, ValueError):  # Loading it says what is wrong.
        return source


def _import(module_name: str, folder: Path) -> ModuleType:
    importlib.invalidate_caches()
    if not PathFinder.find_spec(module_name.partition(".")[0], [str(folder)]):
        return importlib.import_module(module_name)
    # Under a package of its own, a user's module is not mixed up with another of its name.
    package = f"roadlake_project_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(folder)]
        sys.path.append(str(folder))  # so that the module can import its neighbours
    return importlib.import_module(f"{package}.{module_name}")
