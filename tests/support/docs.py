"""The code blocks of the manual, and a shell that runs them."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.needs import REPOSITORY, full_run

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in REPOSITORY.glob("docs/*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    #: From a comment above it, when it cannot run unattended.
    needs: str


def blocks(page, *languages):
    found = re.findall(
        r"(?ms)^(?:<!-- needs: ([^\n]*) -->\n)?```(\w*)\n(.*?)^```", (REPOSITORY / page).read_text()
    )
    return [Block(kind, text, needs) for needs, kind, text in found if kind in languages]


def run(block, folder):
    full_run("a shell")
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    interpreter = [sys.executable, "-c"] if block.language == "python" else ["bash", "-ec"]
    done = subprocess.run(
        [*interpreter, block.text],
        cwd=folder,
        env=os.environ | {"PATH": programs},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, block.text + done.stderr
    return done.stdout
