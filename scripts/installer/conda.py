"""Creates one conda environment: conda.py CHANNEL CACHE PREFIX PACKAGE...

It is a program of its own because py-rattler is not there yet when the installer starts.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def create(channel: str, cache: Path, prefix: Path, packages: list[str]) -> None:
    records = await rattler.solve(
        [channel],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]))
    # py-rattler's native threads can crash the interpreter while it shuts down.
    os._exit(0)
