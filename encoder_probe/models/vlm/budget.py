"""Prices, and the spending cap."""

import threading
from collections.abc import Iterable

from encoder_probe.models.vlm.options import ApiOptions


class Budget:
    def __init__(self, api: ApiOptions, earlier_costs: Iterable[float | None]) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._spent: float | None = 0  # None once a cost is unknown
        self._max_request_cost: float | None = None
        for cost in earlier_costs:
            self.spend(cost)

    def price(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        api = self._api
        if input_tokens is None or output_tokens is None or api.input_price is None or api.output_price is None:
            return None
        return (input_tokens * api.input_price + output_tokens * api.output_price) / 1e6

    def spend(self, cost: float | None) -> None:
        with self._lock:
            self._spent = None if cost is None or self._spent is None else self._spent + cost
            self._max_request_cost = max(self._max_request_cost or 0, cost or 0)

    def allows(self, requests: int) -> bool:
        """Whether this many requests at once fit under the cap, if each costs as much as the costliest so far."""
        cap = self._api.max_cost
        if cap is None:
            return True
        if self._spent is None:
            return False
        if self._max_request_cost is None:
            return requests == 1 and self._spent < cap
        return self._spent + requests * self._max_request_cost <= cap * (1 + 1e-9)

    def why_not(self) -> str:
        if self._spent is None:
            return "api.max_cost cannot be kept, since a reply has no known cost (no token counts, or no prices then)"
        return f"Stopped at the spending cap: {self._spent:.4g} of api.max_cost={self._api.max_cost:g} is spent"
