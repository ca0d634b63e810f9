"""Loads the compiled module, once it is known to fit the installed torch."""

import functools
import importlib
import os
import signal
from pathlib import Path
from types import ModuleType

import torch

# Beside the module, with `describe_torch()` as it was at the build.
BUILT_FOR = "built_for.txt"
# The modules whose wrappers stand between a program and some of torch's functions.
_DECORATORS = {"contextlib.py", "warnings.py", "_py_warnings.py", "typing_extensions.py"}


def describe_torch() -> str:
    """Differs between any two builds of torch whose C++ interfaces may differ."""
    return f"torch {torch.__version__} (commit {torch.version.git_version})"


def _is_library(file: str) -> bool:
    """Whether an error should look past this file for the program's own line."""
    return (
        file.startswith((os.path.dirname(torch.__file__) + os.sep, "<eval_with_key"))
        or os.path.basename(file) in _DECORATORS
        or f"{os.sep}torchinductor_" in file
    )


@functools.cache
def load() -> ModuleType:
    """The module funcol._C."""
    rebuild = (
        "Build it again, from its sources, with: "
        "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps ."
    )
    try:
        built_for = Path(__file__).with_name(BUILT_FOR).read_text()
        if built_for == describe_torch():
            module = importlib.import_module("funcol._C")
            module.set_library_files(_is_library)
            # A program's own handler may mean for the step to go on.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                module.count_interrupts()
            return module
    except (OSError, ImportError) as error:
        raise ImportError(f"funcol cannot load its compiled module: {error}. {rebuild}") from error
    raise ImportError(
        f"funcol was built for {built_for}, but this is {describe_torch()}. {rebuild}"
    )
