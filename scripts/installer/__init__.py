"""Installs pinned tools on a machine that has only Python."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit("install-tools: Python 3.10 or later is needed")
