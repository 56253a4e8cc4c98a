"""Prints the demo's story, with the bot's comments set off from the narration."""

import os
import sys

from stage.repository import Comment


class Narrator:
    def __init__(self) -> None:
        self._shown: set[Comment] = set()

    def heading(self, text: str) -> None:
        styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self.tell(f"\n\033[1m{text}\033[0m" if styled else f"\n{text}")
        self.tell("=" * len(text))

    def tell(self, text: str) -> None:
        print(text, flush=True)

    def show_new(self, comments: list[Comment]) -> None:
        """Prints the comments that are new, or were edited since they were printed."""
        for comment in comments:
            if comment not in self._shown:
                self._shown.add(comment)
                quoted = (f"  | {line}".rstrip() for line in comment.body.strip().splitlines())
                self.tell("\n".join(["", f"  plangate, at {comment.url}", *quoted, ""]))
