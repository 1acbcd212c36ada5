"""Stop an install where hotloop cannot run, with the reason, before pip looks for wheels."""

import platform
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RequirePlatform(BuildHookInterface):  # type: ignore[type-arg]  # they vary by version
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.system() == "Windows":
            raise SystemExit("hotloop needs Linux or macOS. On Windows, install it under WSL 2.")
        if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
            raise SystemExit(
                "hotloop cannot run on an Intel Mac, for which JAX and Grain have no wheels. "
                "On Apple silicon, use an arm64 Python."
            )
