"""The range of a list that a page shows."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request

from shardmill_airflow.catalog.access import Offset


class Pager:
    """The parameter `first` is the number of the page's first item. `item` shows that item alone, and in full."""

    def __init__(self, request: Request, first: Offset = 1, item: Offset | None = None) -> None:
        self.parameters = {key: value for key, value in request.query_params.items() if key not in ("first", "item")}
        self.start, self.is_single = max(first if item is None else item, 1) - 1, item is not None
        self.stop = self.page_size = self.total_count = 0

    def select_range(self, total_count: int, page_size: int) -> tuple[int, int]:
        """Return the page's start and stop indexes. A number beyond the end selects the last page."""
        self.total_count, self.page_size = total_count, page_size
        if self.start >= total_count:
            self.start = self.last_start
        self.stop = min(self.start + (1 if self.is_single else page_size), total_count)
        return self.start, self.stop

    @property
    def last_start(self) -> int:
        return max(self.total_count - 1, 0) // self.page_size * self.page_size

    def get_url(self, **parameters: Any) -> str:
        return f"?{urlencode(self.parameters | parameters)}"


RequestedPage = Annotated[Pager, Depends()]
