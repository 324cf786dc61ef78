"""Prices, and the spending cap."""

from dataclasses import dataclass

from encoder_probe.models.vlm.options import ApiOptions


@dataclass(frozen=True)
class Budget:
    api: ApiOptions
    costs: list[float | None]  # of every reply so far; None is unknown

    def price(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        api = self.api
        if input_tokens is None or output_tokens is None or api.input_price is None or api.output_price is None:
            return None
        return (input_tokens * api.input_price + output_tokens * api.output_price) / 1e6

    def refusal(self, requests: int) -> str:
        """Empty if this many requests at once fit under the cap, each costing as much as the costliest so far."""
        if (cap := self.api.max_cost) is None:
            return ""
        if None in self.costs:
            return "api.max_cost cannot be kept, since a reply has no known cost (no token counts, or no prices then)"
        costs = [cost or 0 for cost in self.costs]
        fits = sum(costs) + requests * max(costs) <= cap * (1 + 1e-9) if costs else requests == 1 and cap > 0
        return "" if fits else f"Stopped at the spending cap: {sum(costs):.4g} of api.max_cost={cap:g} is spent"
