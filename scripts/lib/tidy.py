"""tidy.py CLANG_TIDY BUILD CACHE: lints every compiled file, but not again what has passed as it is."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def compiler_flags(entry: dict[str, str]) -> list[str]:
    """Without the file names, GCC's precompiled header, and its OpenMP."""
    command = re.sub(
        r" -o \S+| -c \S+| -Winvalid-pch| -include \S+cmake_pch\S+| -Werror| -fopenmp", "", entry["command"]
    )
    return shlex.split(command)


def lint(entry: dict[str, str], tidy: str, cache: Path) -> bool:
    compiler, *flags = compiler_flags(entry)
    # With comments, as those can switch checks off.
    text = subprocess.run([compiler, *flags, "-E", "-C", "-P", entry["file"]], capture_output=True, check=True).stdout
    settings = "".join([tidy, *flags, (ROOT / ".clang-tidy").read_text()]).encode()
    stamp = cache / hashlib.sha256((text + settings).replace(bytes(ROOT), b"")).hexdigest()
    if stamp.exists():
        return True
    # Clang does not know all of GCC's warnings, and finds deprecated calls inside GCC 12's own library.
    command = [tidy, "--quiet", entry["file"], "--", *flags, "-Wno-unknown-warning-option", "-Wno-deprecated"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    tidy, build, cache = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    cache.mkdir(parents=True, exist_ok=True)
    entries = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    sources = [entry for file, entry in entries.items() if build not in Path(file).parents]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(lambda entry: lint(entry, tidy, cache), sources))) else 1


if __name__ == "__main__":
    sys.exit(main())
