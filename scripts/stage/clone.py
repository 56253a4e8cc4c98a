"""A bare clone, for more files and branches than Gitea's API makes in good time."""

import os
import subprocess
from pathlib import Path

from stage.checkout import Files
from stage.checks import expect


def git(directory: Path, *arguments: str, given: bytes = b"") -> str:
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *arguments],
        cwd=directory,
        env=environment,
        input=given,
        capture_output=True,
        check=False,
    )
    expect(done.returncode == 0, f"`git {arguments[0]}` failed:\n{done.stderr.decode()}")
    return done.stdout.decode().strip()


class Clone:
    def __init__(self, url: str, token: str, directory: Path) -> None:
        self._directory = directory
        self._url = url.replace("://", f"://token:{token}@")
        directory.mkdir()
        git(directory, "init", "--bare")

    def push(self, start: str, commits: dict[str, Files]) -> list[str]:
        """Puts a commit on each branch, on top of the branch `start`, and returns them."""
        git(self._directory, "fetch", self._url, f"+refs/heads/{start}:refs/start")
        stream = []
        for branch, files in commits.items():
            stream.append(f"commit refs/heads/{branch}\n")
            stream.append("committer author <author@example.com> now\n")
            stream.append("data 6\nUpdate\nfrom refs/start\n")
            for path, text in files.items():
                stream.append(f"M 644 inline {path}\ndata {len(text.encode())}\n{text}\n")
        given = "".join(stream).encode()
        git(self._directory, "fast-import", "--force", "--date-format=now", given=given)
        git(self._directory, "push", self._url, *commits)
        return git(self._directory, "rev-parse", *commits).split()
