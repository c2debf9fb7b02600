"""The table of checks."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Row:
    check: str
    value: float
    limit: float
    is_floor: bool = False

    @property
    def passed(self) -> bool:
        """False for NaN."""
        return self.value >= self.limit if self.is_floor else self.value <= self.limit


def worst(values: Iterable[float]) -> float:
    """NaN if any is, which max() does not promise."""
    return float(torch.tensor(list(values), dtype=torch.float64).max())


def count_differences(check: str, ours: list[object], theirs: list[object]) -> Row:
    """Comparing nothing is a miss."""
    differing = sum(a != b for a, b in zip(ours, theirs, strict=True))
    return Row(f"{check}, of {len(ours):,}", differing if ours else float("nan"), 0)


def print_table(sections: Iterable[tuple[str, Iterable[Row]]]) -> bool:
    """Prints each row as it is measured. Returns whether all passed."""
    print(f"{'check':<80} {'measured':>9} {'limit':>12}  verdict")
    verdicts = []
    for name, rows in sections:
        for row in rows:
            limit = f"{'>=' if row.is_floor else '<='} {row.limit:.3g}"
            verdict = "ok" if row.passed else "MISS"
            print(f"{name + ': ' + row.check:<80} {row.value:>9.3g} {limit:>12}  {verdict}", flush=True)
            verdicts.append(row.passed)
    print(f"{sum(verdicts)} of {len(verdicts)} checks passed")
    return bool(verdicts) and all(verdicts)
