"""`codec.install()` under the official SDK's own client and worker, against a real server."""

import asyncio
import sys

from durable_workflow import Client, Worker, activity, workflow

from durable_fast import codec

ORDER = {"sku": "größe-订单", "quantity": 7, "price": 7.0, "label": b"\x00\xff", "tags": [[], {}]}


@activity.defn(name="drop-in.stamp")
async def stamp(order):
    return {**order, "stamped": True}


@workflow.defn(name="drop-in.order")
class Order:
    def run(self, ctx, order):
        stamped = yield ctx.schedule_activity("drop-in.stamp", [order])
        return [stamped, order["label"]]


async def run_order(url):
    async with Client(url) as client:
        worker = Worker(
            client, task_queue="drop-in", workflows=[Order], activities=[stamp], poll_timeout=1
        )
        running = asyncio.create_task(worker.run())
        try:
            handle = await client.start_workflow(
                workflow_type="drop-in.order",
                task_queue="drop-in",
                workflow_id="drop-in-1",
                input=[ORDER],
            )
            return await handle.result(timeout=60)
        finally:
            await worker.stop()
            await running


def test_the_official_worker_runs_a_workflow_on_our_codec_alone(serve_url, monkeypatch):
    codec.install()
    try:
        monkeypatch.setitem(sys.modules, "fastavro", None)  # Its own codec would now fail.
        result = asyncio.run(run_order(serve_url))
    finally:
        codec.uninstall()
    assert repr(result) == repr([{**ORDER, "stamped": True}, ORDER["label"]])
