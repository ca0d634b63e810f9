"""Builds the Python package's compiled module with CMake, against the installed torch."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
# Not build/, which is CMake's by custom.
BUILD = "build-python"


def version() -> str:
    header = (ROOT / "process_group/include/funcol/version.h").read_text()
    return ".".join(re.findall(r"^#define \w+ (\d+)", header, re.MULTILINE))


def cmake(*arguments: str) -> None:
    environment = dict(os.environ)
    environment.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    program = shutil.which("cmake")
    if program is None or subprocess.call([program, *arguments], env=environment) != 0:
        sys.exit(
            "funcol could not be built. It needs CMake, a C++20 compiler, Abseil, spdlog, OpenSSL, "
            "nlohmann/json and xxHash, and libfabric to cross hosts. On Debian or Ubuntu: "
            "apt-get install g++ cmake make libabsl-dev libspdlog-dev libssl-dev "
            "nlohmann-json3-dev libxxhash-dev libfabric-dev python3-dev"
        )


class BuildWithCMake(build_ext):
    def run(self) -> None:
        if find_spec("torch") is None:
            sys.exit(
                "funcol is built against the installed torch. Install torch first, and then "
                "run: pip install --no-build-isolation ."
            )
        super().run()
        loader = runpy.run_path(str(ROOT / "python/funcol/_extension.py"))
        module = Path(self.get_ext_fullpath("funcol._C"))
        module.with_name(loader["BUILT_FOR"]).write_text(loader["describe_torch"]())

    def build_extension(self, extension: Extension) -> None:
        folder = ROOT / BUILD
        unused = ("BUILD_TOOLS", "BUILD_TESTS", "INSTALL", "NCCL", "MATMUL")
        cmake(
            *("-S", str(ROOT), "-B", str(folder), f"-DFUNCOL_PYTHON={sys.executable}"),
            *shlex.split(os.getenv("CMAKE_ARGS", "")),
            *(f"-DFUNCOL_{part}=OFF" for part in unused),
        )
        cmake("--build", str(folder), "--target", "funcol_python")
        module = Path(self.get_ext_fullpath(extension.name))
        module.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "python" / module.name, module)


setup(
    version=version(),
    ext_modules=[Extension("funcol._C", sources=[])],
    cmdclass={"build_ext": BuildWithCMake},
    options={"build": {"build_base": BUILD}},
)
