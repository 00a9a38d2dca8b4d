"""Installs conda packages with the py-rattler wheel: rattler_install.py PREFIX CHANNEL SPEC..."""

from __future__ import annotations

import asyncio
import sys

import rattler


def rattler_spec(spec: str) -> str:
    """Respells conda's NAME=VERSION[=BUILD]."""
    name, version, *build = spec.split("=")
    return " ".join([name, f"{version}.*", *build])


async def install(prefix: str, channel: str, *specs: str) -> None:
    records = await rattler.solve(
        [channel],
        [rattler_spec(spec) for spec in specs],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    print(f"Fetching and linking {len(records)} packages", flush=True)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
