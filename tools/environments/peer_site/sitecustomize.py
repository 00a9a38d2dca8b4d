"""Loads the peer environment's own C++ runtime first, in each Python that `./run` starts there.

PyTorch's wheel would load the system's, which can be too old for the environment's FFmpeg, and
LeRobot would lose torchcodec, its fastest decoder. Unlike LD_PRELOAD, this does not reach Sinew.
"""

import ctypes
import sys
from pathlib import Path

RUNTIME = Path(sys.prefix) / "lib/libstdc++.so.6"
if RUNTIME.exists():
    ctypes.CDLL(str(RUNTIME), mode=ctypes.RTLD_GLOBAL)
