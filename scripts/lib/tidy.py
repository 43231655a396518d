"""tidy.py CLANG_TIDY BUILD CACHE lints every compiled file, unless it has passed as it is.

Most of clang-tidy's time goes on headers, so it takes the batches of the unity build. A batch's
files are pasted into one, because some checks look only at the main file.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / ".clang-tidy"
# Clang does not know all of GCC's warnings, and finds deprecated calls in GCC 12's own library.
FOR_CLANG = ["-Wno-unknown-warning-option", "-Wno-deprecated"]


@dataclass
class Batch:
    sources: list[Path]
    compiler: str
    flags: list[str]


def read_batches(build: Path) -> list[Batch]:
    batches: dict[tuple[Path, ...], Batch] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        sources = [Path(entry["file"])]
        if build in sources[0].parents:
            names = re.findall(r'^#include "(.*)"', sources[0].read_text(), re.MULTILINE)
            sources = [Path(name) for name in names]
        command = re.sub(r" -o \S+| -c \S+| -Werror| -fopenmp", "", entry["command"])
        compiler, *flags = shlex.split(command)
        batches[tuple(sources)] = Batch(sources, compiler, flags)
    return list(batches.values())


def with_true_places(report: str, pasted: Path, sources: list[Path]) -> str:
    """Turns the report's lines of the pasted file into lines of the sources."""
    places = [
        f"{source}:{number + 1}"
        for source in sources
        for number in range(source.read_text().count("\n"))
    ]
    return re.sub(rf"{re.escape(str(pasted))}:(\d+)", lambda line: places[int(line[1]) - 1], report)


def lint(batch: Batch, tidy: str, cache: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        file, options = batch.sources[0], ["--quiet"]
        if len(batch.sources) > 1:
            file = Path(folder, "batch.cpp")
            options.append(f"--config-file={CONFIG}")
            file.write_text("".join(source.read_text() for source in batch.sources))
        # Comments are kept, as they can switch checks off.
        preprocess = [batch.compiler, *batch.flags, "-E", "-C", "-P", str(file)]
        text = subprocess.run(preprocess, capture_output=True, check=True).stdout
        text += "".join([tidy, *batch.flags, CONFIG.read_text()]).encode()
        text = text.replace(bytes(ROOT), b"").replace(folder.encode(), b"")
        stamp = cache / hashlib.sha256(text).hexdigest()
        if stamp.exists():
            return True
        command = [tidy, *options, str(file), "--"]
        result = subprocess.run(
            command + batch.flags + FOR_CLANG, capture_output=True, text=True, check=False
        )
    if result.returncode == 0:
        stamp.touch()
    else:
        print(with_true_places(result.stdout or result.stderr, file, batch.sources), flush=True)
    return result.returncode == 0


def main() -> int:
    tidy, build, cache = sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3])
    cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda batch: lint(batch, tidy, cache), read_batches(build)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
