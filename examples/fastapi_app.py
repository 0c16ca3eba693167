"""Expense approvals in a FastAPI app that runs its own worker.

Run it from this folder with `uvicorn fastapi_app:app`, and open /docs.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from durable_fast import (
    AsyncClient,
    Retry,
    Worker,
    WorkflowContext,
    activity,
    errors,
    query,
    signal,
    workflow,
)


class Expense(BaseModel):
    employee: str
    amount: Decimal


@activity(retry=Retry(max_attempts=5))
async def reimburse(expense: Expense) -> str:
    return f"paid {expense.amount} to {expense.employee}"


@workflow
class Approval:
    approver: str | None = None

    def run(self, ctx: WorkflowContext, expense: Expense) -> str:
        if not ctx.wait_condition(
            lambda: self.approver is not None, key="approval", timeout=timedelta(days=14)
        ):
            return "expired"
        return ctx.activity(reimburse, expense)

    @signal
    def approve(self, approver: str) -> None:
        self.approver = approver

    @query
    def approved_by(self) -> str | None:
        return self.approver


client = AsyncClient(os.environ.get("DURABLE_FAST_URL", "sqlite:///expenses.db"))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client, Worker(client, workflows=[Approval], activities=[reimburse]):
        yield


app = FastAPI(lifespan=lifespan)
ExpenseId = Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,100}$")]


@app.put("/expenses/{id}", status_code=202)
async def submit(id: ExpenseId, expense: Expense) -> dict[str, str]:
    """A repeated request finds the workflow that the first one started."""
    handle = await client.start(Approval, expense, id=id, if_exists="use_existing")
    return {"id": handle.id}


@app.get("/expenses/{id}")
async def status(id: ExpenseId) -> dict[str, str | None]:
    return {"approved_by": await client.handle(id).query(Approval.approved_by)}


@app.post("/expenses/{id}/approval")
async def approve(id: ExpenseId, approver: Annotated[str, Body(embed=True)]) -> dict[str, str]:
    handle = client.handle(id, Approval)
    await handle.signal(Approval.approve, approver)
    try:
        return {"outcome": await handle.result(timeout=20)}
    except errors.DeadlineExceeded:
        raise HTTPException(202, "approved; the payment is under way") from None


@app.exception_handler(errors.WorkflowNotFound)
@app.exception_handler(errors.WorkflowClosed)
async def refused(request: Request, error: errors.ServerError) -> JSONResponse:
    return JSONResponse({"detail": error.message}, error.status)
