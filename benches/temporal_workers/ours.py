import sys
import time

from durable_fast import Client, Worker, activity, workflow


@activity
def step(total: int) -> int:
    return total + 1


@workflow(name="Steps")
def steps(ctx, count: int) -> int:
    total = 0
    for _ in range(count):
        total = ctx.activity(step, total, start_to_close_timeout=60)
    return total


def main(address, queue):
    with (
        Client(f"temporal://{address}") as client,
        Worker(client, queue, workflows=[steps], activities=[step]),
    ):
        for _ in sys.stdin:
            print(time.process_time(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
