"""Compiles the native leaf for a wheel or an editable install. With no compiler, it is left out."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension


class NativeLeaf(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        sources = sorted(map(str, root.glob("contrada/native/*.c")))
        leaf = Extension("contrada.native._leaf", sources, optional=True)
        command = Distribution({"ext_modules": [leaf]}).get_command_obj("build_ext")
        self._folder = TemporaryDirectory()
        command.build_temp = self._folder.name
        command.build_lib = self.root if version == "editable" else self._folder.name
        command.force = True
        command.ensure_finalized()
        command.run()
        built = Path(command.get_ext_fullpath(leaf.name))
        if built.exists() and version != "editable":
            build_data["force_include"][str(built)] = f"contrada/native/{built.name}"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
