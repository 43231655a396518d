"""Runs the sides of a comparison in turn, and formats their measurements."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass
class Comparison:
    """The first side is compared with each of the others."""

    work: str
    unit: str
    samples: dict[str, list[float]]
    targets: Mapping[str, float] = field(default_factory=dict)  # the least ratio against a side
    more_is_better: bool = True

    def median(self, side: str) -> float:
        return statistics.median(self.samples[side])

    def ratio(self, side: str) -> float | None:
        """Returns how many times better the first side is than `side`."""
        first = next(iter(self.samples))
        if side == first or min(self.median(first), self.median(side)) <= 0:
            return None
        ratio = self.median(first) / self.median(side)
        return ratio if self.more_is_better else 1 / ratio

    def missed(self, side: str) -> bool:
        return (self.ratio(side) or 0) < self.targets.get(side, 0)

    def as_json(self) -> dict[str, object]:
        sides = {
            side: {
                "median": self.median(side),
                "least": min(values),
                "most": max(values),
                "samples": values,
                "ratio": self.ratio(side),
                "target": self.targets.get(side),
            }
            for side, values in self.samples.items()
        }
        return {"work": self.work, "unit": self.unit, "sides": sides}

    def rows(self) -> list[str]:
        rows: list[str] = []
        for side, values in self.samples.items():
            ratio, target = self.ratio(side), self.targets.get(side)
            cells = [
                "" if rows else f"{self.work} ({self.unit})",
                side,
                rounded(self.median(side)),
                f"{rounded(min(values))} to {rounded(max(values))}" if len(values) > 1 else "",
                f"{ratio:.2f}x" if ratio else "",
                f"{target:g}x{', missed' * self.missed(side)}" if target else "",
            ]
            rows.append(f"| {' | '.join(cells)} |")
        return rows


HEADER = "| Work | Side | Median | Spread | Ratio | Target |\n|---|---|---|---|---|---|"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def in_turn(
    rounds: int, sides: Mapping[str, Callable[[], list[float]]]
) -> list[dict[str, list[float]]]:
    """Runs each side once in every round.

    A run returns several figures. For each figure, the result has the samples of all sides.
    """
    runs: dict[str, list[list[float]]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side, run in sides.items():
            runs[side].append(run())
    figures = len(next(iter(runs.values()))[0])
    return [{side: [run[i] for run in runs[side]] for side in sides} for i in range(figures)]
