from durable_fast import Retry, WorkflowContext, activity, workflow

from .models import Order


@activity(retry=Retry(max_attempts=5))
def set_status(order_id: int, status: str) -> None:
    order = Order.objects.get(pk=order_id)
    order.status = status
    order.save(update_fields=["status"])


@workflow
def fulfil(ctx: WorkflowContext, order_id: int) -> None:
    ctx.activity(set_status, order_id, "packed")
    ctx.sleep(1)
    ctx.activity(set_status, order_id, "shipped")
