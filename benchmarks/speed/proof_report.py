"""Keeps the results of a proof, and lays them out as the manual's table."""

import json
import threading
from pathlib import Path
from typing import Any

from .kernels import COLD, COLD_TARGET, PHOTOS, PHOTOS_TARGET, TARGETS

CHECKS = {
    "checks": "The kernels' checks, for each model in bf16 and fp16",
    "tests": "The `gpu` tests",
    "doctor": "`yoke doctor`",
    "slurm": "`srun --gres=gpu:1 trainer`",
}
MISSING = "not measured"


def ratio_cell(result: dict[str, Any] | None, library: bool, target: float) -> str:
    if result is None or "sides" not in result:
        return f"{'failed' if result else MISSING} ({target:g}x)"
    _, *others = result["sides"].items()
    ratio = next(side["ratio"] for name, side in others if (name == "library") == library)
    return f"{ratio:.2f}x ({target:g}x{', missed' * (ratio < target)})"


def check_cell(outcomes: dict[str, str]) -> str:
    counts = [
        f"{count} {outcome}"
        for outcome in ("passed", "failed", "skipped", "not reached")
        if (count := list(outcomes.values()).count(outcome))
    ]
    return ", ".join(counts) or MISSING


def table(results: dict[str, dict[str, Any]]) -> str:
    """Each ratio has its target beside it."""
    ratios = results.get("ratios", {})
    rows = [["Work", "Against the best peer", "Against `--kernels library`"], ["---"] * 3]
    for model, (peer, library) in TARGETS.items():
        result = ratios.get(f"`{model}`")
        rows.append(
            [f"`{model}`", ratio_cell(result, False, peer), ratio_cell(result, True, library)]
        )
    for title, target in ((COLD, COLD_TARGET), (PHOTOS, PHOTOS_TARGET)):
        rows.append([title, ratio_cell(ratios.get(title), False, target), ""])
    rows += [[title, check_cell(results.get(stage, {})), ""] for stage, title in CHECKS.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


class Report:
    """Writes results.json and report.md anew for each result. It starts from an earlier one."""

    def __init__(self, folder: Path, heading: str) -> None:
        self.folder, self.heading, self.lock = folder, heading, threading.Lock()
        stored = folder / "results.json"
        earlier = json.loads(stored.read_text()) if stored.exists() else {}
        # Figures of another machine, or of a rehearsal, must not mix with these.
        self.results: dict[str, dict[str, Any]] = earlier.get(heading, {})
        self.all = earlier | {heading: self.results}

    def has(self, stage: str, name: str) -> bool:
        """Returns whether there is a result that need not be made again."""
        result = self.results.get(stage, {}).get(name)
        return result == "passed" or (isinstance(result, dict) and "sides" in result)

    def add(self, stage: str, name: str, result: object) -> None:
        with self.lock:
            self.results.setdefault(stage, {})[name] = result
            (self.folder / "results.json").write_text(json.dumps(self.all, indent=1) + "\n")
            (self.folder / "report.md").write_text(self.text())

    def text(self) -> str:
        return f"{self.heading}\n\n{table(self.results)}"

    def is_clean(self) -> bool:
        text = table(self.results)
        return "failed" not in text and "missed" not in text
