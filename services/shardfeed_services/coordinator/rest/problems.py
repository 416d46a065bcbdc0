"""How errors look over HTTP."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from shardfeed import errors

_STATUS: dict[type[Exception], int] = {
    ValueError: 400,
    errors.AuthError: 401,
    errors.AccessError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.LimitError: 413,
    errors.DataError: 422,
    errors.BusyError: 429,
    errors.ShardfeedError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    """The body of every error."""

    error: str = Field(description="The class that the Python library raises for it.", examples=["NotFoundError"])
    detail: str = Field(examples=["there is no worker 'w7'; GET /v1/workers lists them"])


PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request was refused."},
    503: {"model": Problem, "description": "Redis or the workers are away. Try again."},
}


def problem(status: int, error: str, detail: str) -> Response:
    """An error's response."""
    body = Problem(error=error, detail=detail.encode(errors="backslashreplace").decode()[:4000])
    return Response(body.model_dump_json(), status, _HEADERS.get(status), "application/json")


def problem_for(error: Exception) -> Response:
    """The response for one of our errors."""
    name = type(error).__name__ if isinstance(error, errors.ShardfeedError) else "ValueError"
    return problem(next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), name, str(error))


def handle_errors(app: FastAPI) -> None:
    """Has `app` answer with a Problem whatever it refuses."""

    @app.exception_handler(errors.ShardfeedError)
    @app.exception_handler(ValueError)
    async def ours(_: Request, error: Exception) -> Response:
        return problem_for(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()[:5])
        return problem(400, "ValueError", "; ".join(faults))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        kind = "NotFoundError" if error.status_code == 404 else "ValueError"
        detail = f"{request.method} {request.scope['path']}: {error.detail}; /openapi.json describes the API"
        response = problem(error.status_code, kind, detail)
        response.headers.update(error.headers or {})
        return response
