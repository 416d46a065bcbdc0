"""Pages of the REST API's lists."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query
from pydantic import BaseModel, Field

MAX_LIMIT = 1000


class Page[T](BaseModel):
    """A stretch of a list."""

    items: list[T]
    total: int = Field(description="The length of the whole list.", examples=[1])
    next_offset: int | None = Field(description="The `offset` of the next page, or null on the last.", examples=[None])


@dataclass
class PageRange:
    """The stretch that was asked for."""

    offset: int = 0
    limit: int = 100

    def of[T, U](self, items: Sequence[T], describe: Callable[[T], U]) -> Page[U]:
        """The page, with only its own items described."""
        end = self.offset + self.limit
        shown = [describe(item) for item in items[self.offset : end]]
        return Page(items=shown, total=len(items), next_offset=end if end < len(items) else None)


async def _window(
    offset: Annotated[int, Query(ge=0, description="How many items to skip.")] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT, description="How many to give at most.")] = 100,
) -> PageRange:
    return PageRange(offset, limit)


Paging = Annotated[PageRange, Depends(_window)]
