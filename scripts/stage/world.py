"""Gitea, its users, the repository and plangate, wired together in a temporary directory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stage.checkout import Files, fixture
from stage.checks import expect, wait_for
from stage.gitea import Gitea, User, run_gitea
from stage.plangate import TOKEN_SCOPES, Plangate, Setup, run_plangate
from stage.repository import Repository, Status


@dataclass(frozen=True)
class World:
    directory: Path
    gitea: Gitea
    repository: Repository
    plangate: Plangate
    author: User
    reviewer: User
    bot: User

    def expect_status(self, commit: str, context: str, state: str, every: float = 0.2) -> Status:
        """Waits for a status that is no longer pending, and fails unless it has that state."""

        def verdict() -> Status | None:
            self.plangate.server.expect_running()
            return self.repository.verdict(commit, context)

        status = wait_for(f"{context} on {commit[:10]}", verdict, every)
        expect(
            status.state == state,
            f"{context} on {commit[:10]} should be {state}, "
            f"but is {status.state}: {status.description}",
        )
        return status


@contextmanager
def run_world(setup: Setup, files: Files | None = None) -> Iterator[World]:
    """No webhook is configured: the caller adds one, or sends its own."""
    with tempfile.TemporaryDirectory(prefix="plangate-", ignore_cleanup_errors=True) as name:
        directory = Path(name)
        # Under root, Gitea runs as another user and must reach its own directory in here.
        directory.chmod(0o711)
        with run_gitea(setup.tools, directory / "gitea") as gitea:
            author = gitea.add_user("author", ["all"])
            reviewer = gitea.add_user("reviewer", ["all"])
            bot = gitea.add_user("plangate", TOKEN_SCOPES)
            writers, files = [author, reviewer, bot], files or fixture("base")
            repository = Repository(gitea, writers, files, directory / "clone")
            with run_plangate(setup, gitea.url, bot.token, directory / "plangate") as plangate:
                yield World(directory, gitea, repository, plangate, author, reviewer, bot)
