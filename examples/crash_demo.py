"""Start an order, kill its worker halfway, and watch a new one finish it."""

import logging
import subprocess
import sys
import tempfile
import time
from decimal import Decimal

from orders import Order, charge, fulfil, pack, ship

from durable_fast import Client, Worker


def work(url: str) -> None:
    logging.disable(logging.WARNING)  # The failed charge is part of the show.
    with Client(url) as client:
        Worker(client, workflows=[fulfil], activities=[charge, pack, ship]).run()


def start_worker(url: str) -> subprocess.Popen[bytes]:
    worker = subprocess.Popen([sys.executable, __file__, url])
    print(f"-- worker {worker.pid} starts", flush=True)
    return worker


def main(url: str) -> None:
    with Client(url) as client:
        order = Order("1001", ["teapot", "cups", "tea"], Decimal("59.90"))
        handle = client.start(fulfil, order, id="order-1001")

        worker = start_worker(url)
        try:
            while worker.poll() is None and handle.describe().wait_kind != "timer":
                time.sleep(0.05)
            worker.kill()
            worker.wait()
            print(f"-- worker {worker.pid} is killed. {handle.describe().wait_reason}", flush=True)

            worker = start_worker(url)
            print(f"-- {handle.result(timeout=60)}")
        finally:
            worker.terminate()
            worker.wait()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        work(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(f"sqlite:///{folder}/orders.db")
