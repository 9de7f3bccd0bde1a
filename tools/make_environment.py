"""Installs conda-forge packages with py-rattler, on machines that have no conda client.

Usage: make_environment.py PREFIX PACKAGE...
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def make_environment(prefix: str, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(make_environment(sys.argv[1], sys.argv[2:]))
