"""Prints, as JSON, what CMake needs to build against this interpreter and its torch."""

import json
import logging
import sys
import sysconfig
from pathlib import Path

import torch
import torch.distributed

OLDEST = (2, 13)

if torch.__version__ < OLDEST:
    sys.exit(f"funcol needs torch {OLDEST[0]}.{OLDEST[1]} or later, not {torch.__version__}")
if not torch.distributed.is_available():
    sys.exit("funcol needs a torch that was built with torch.distributed")

# The import warns of CUDA, which this build does not use.
logging.disable(logging.WARNING)
from torch.utils.cpp_extension import include_paths  # noqa: E402

found = {
    "python_headers": sysconfig.get_path("include"),
    "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
    "torch_headers": ";".join(include_paths()),
    "torch_libraries": str(Path(torch.__file__).with_name("lib")),
    "version": torch.__version__,
}
print(json.dumps(found))
