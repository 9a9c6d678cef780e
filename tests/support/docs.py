"""The code blocks of the manual, and a shell that runs them."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.needs import REPOSITORY, full_run

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in REPOSITORY.glob("docs/*.md"))]
ON_PATH = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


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


def command_for(block):
    interpreter = [sys.executable, "-c"] if block.language == "python" else ["bash", "-ec"]
    return [*interpreter, block.text]


def run(block, folder):
    full_run("a process")
    done = subprocess.run(
        command_for(block),
        cwd=folder,
        env=os.environ | ON_PATH,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, block.text + done.stderr
    return done.stdout
