"""An order workflow with a retry, a fan-out and a timer."""

from dataclasses import dataclass
from decimal import Decimal

from durable_fast import Retry, WorkflowContext, activity, current_activity, workflow


@dataclass
class Order:
    id: str
    items: list[str]
    total: Decimal


@dataclass
class Receipt:
    payment: str
    parcels: list[str]


@activity(retry=Retry(max_attempts=3, initial_interval=1))
def charge(order: Order) -> str:
    attempt = current_activity().attempt
    if attempt == 1:
        print("charge: the payment provider is down", flush=True)
        raise ConnectionError("the payment provider is down")
    print(f"charge: {order.total} paid, at attempt {attempt}", flush=True)
    return f"payment-{order.id}"


@activity
def pack(item: str) -> str:
    print(f"pack: {item}\n", end="", flush=True)  # One write, as these run at the same time.
    return f"parcel-{item}"


@activity
async def ship(parcels: list[str]) -> None:
    print(f"ship: {len(parcels)} parcels", flush=True)


@workflow
def fulfil(ctx: WorkflowContext, order: Order) -> Receipt:
    payment = ctx.activity(charge, order, start_to_close_timeout=30)
    parcels = ctx.all([ctx.defer_activity(pack, item) for item in order.items])
    ctx.sleep(3)  # The customer may still change their mind.
    ctx.activity(ship, parcels)
    return Receipt(payment, parcels)
