"""The sizes at which the experiments run, and the runs that each experiment is made of."""

from dataclasses import dataclass

from _injection import Injection
from _training import Run


@dataclass(frozen=True)
class Setting:
    """``period`` is the paper's 50 epochs between injections; every length is a multiple of it."""

    rows: int
    period: int
    seeds: int
    noise_rates: tuple[float, ...]

    def injected(self, periods: int | None = None, noisy: bool = False) -> Run:
        """Figures 3 and 4: 20% more rows after so many periods, or none at all."""
        joining = Injection((periods or 0) * self.period, self.rows // 5, noisy)
        return Run(self.rows, 5 * self.period, injections=() if periods is None else (joining,))

    def growing(self, noisy: bool) -> Run:
        """Figure 3, left: 10% more rows three times, with two periods to converge on each."""
        joining = tuple(Injection(n * self.period, self.rows // 10, noisy) for n in (2, 4, 6))
        return Run(self.rows, 8 * self.period, injections=joining)

    def stopped_early(self, noise_rate: float) -> Run:
        """Figure 6: labels that are noisy from the start."""
        return Run(self.rows, 2 * self.period, noise_rate=noise_rate)

    def per_sample(self) -> Run:
        """Figure 7."""
        return Run(self.rows, 10 * self.period, noise_rate=0.1, per_sample=True)


SETTINGS = {
    "quick": Setting(rows=200, period=2, seeds=1, noise_rates=(0.1, 0.5)),
    "small": Setting(rows=5_000, period=50, seeds=3, noise_rates=(0.05, 0.1, 0.15, 0.2, 0.3, 0.5)),
    "paper": Setting(
        rows=20_000, period=50, seeds=1, noise_rates=(0.05, *(n / 100 for n in range(10, 51)))
    ),
}
