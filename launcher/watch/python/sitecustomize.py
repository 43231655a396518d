"""Starts yoke's hook, and then runs the sitecustomize module that this file hides, if any.

Python finds this file through PYTHONPATH, so any release of Python must be able to parse it.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
if "YOKE_WATCH" in os.environ and sys.hexversion >= 0x03090000:
    __import__("yoke_watch").install()
# This process is the first worker of a torchrun that the node's second rank has started.
if (
    "TORCHELASTIC_RUN_ID" in os.environ
    and os.environ.get("LOCAL_RANK") == "0"
    and os.environ.pop("YOKE_SECOND_RANK", "") == "1"
):
    sys.stderr.write(
        "yoke: warning: each rank has started a torchrun of its own, so each GPU has several "
        "workers. To run the program once on each node, add --yoke-gpus-per-rank=all\n"
    )
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]

_own = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _own)
