"""What routes depend on: the open project and its token."""

import hmac
import os
import secrets
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from roadlake.base.folders import is_read_only
from roadlake.errors import SettingsError
from roadlake.project import Project
from roadlake.settings.project import FILE_NAME
from roadlake.web.address import names_loopback

TOKEN_FILE = "token"


class ServedProject:
    """One project for all requests, opened again when its settings change."""

    def __init__(self, folder: Path) -> None:
        self._lock = threading.Lock()
        self._project = _opened(folder)
        self._saved_at = self._settings_saved_at()

    def current(self) -> Project:
        with self._lock:
            if (saved_at := self._settings_saved_at()) != self._saved_at:
                reopened = _opened(self._project.folder)
                self.close()
                self._project, self._saved_at = reopened, saved_at
            return self._project

    def close(self) -> None:
        self._project.__exit__()

    def _settings_saved_at(self) -> int | None:
        path = self._project.folder / FILE_NAME
        return path.stat().st_mtime_ns if path.exists() else None


def _opened(folder: Path) -> Project:
    project = Project(folder)
    url = project.settings.http.url
    if url and not names_loopback(url) and not configured_token():
        raise SettingsError(
            "`http.url` says that other machines reach the service, so it needs a token. Nothing "
            "is served.\nSet ROADLAKE_TOKEN to a long random text."
        )
    return project


def _open_project(request: Request) -> Project:
    return request.app.state.project.current()


OpenProject = Annotated[Project, Depends(_open_project)]


def configured_token() -> str | None:
    return os.environ.get("ROADLAKE_TOKEN", "").strip() or None


def project_token(project: Project) -> str:
    """`ROADLAKE_TOKEN`, or else one made once that only its owner can read."""
    if token := configured_token():
        return token
    path = project.state_folder / TOKEN_FILE
    if not path.exists():
        if is_read_only(path):  # One that nobody knows, so that what it guards stays shut.
            return secrets.token_urlsafe(32)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_urlsafe(32))
            draft.flush()
            os.fsync(draft.fileno())
            # A link appears whole, keeps the draft's mode 0600, and loses to an earlier one.
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
    return path.read_text().strip()


def is_same_token(given: str, token: str) -> bool:
    return bool(given) and hmac.compare_digest(given.encode(), token.encode())


def require_token(
    project: OpenProject,
    given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    """For routes that change something: the token is needed even on loopback."""
    if not given or not is_same_token(given.credentials.strip(), project_token(project)):
        raise HTTPException(
            401,
            "Send the header `Authorization: Bearer TOKEN`. The token is ROADLAKE_TOKEN, or else "
            f"what the project's .roadlake/{TOKEN_FILE} holds.",
            {"WWW-Authenticate": "Bearer"},
        )
