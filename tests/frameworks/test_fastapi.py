"""The FastAPI example, served by uvicorn."""

import contextlib
import shutil
from pathlib import Path

import httpx
import pytest

from tests.support.programs import clean_environment, listening, python_running
from tests.support.servers import eventually, free_port

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

EXAMPLE = Path(__file__).parents[2] / "examples" / "fastapi_app.py"


@contextlib.contextmanager
def app(folder):
    port = free_port()
    command = "-m", "uvicorn", "fastapi_app:app", "--port", str(port)
    with (
        python_running(*command, cwd=folder, env=clean_environment()) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http,
    ):
        eventually(lambda: listening(port))
        yield http
    assert "Application shutdown complete" in process.log and "Traceback" not in process.log


def test_an_approval_outlives_a_restart_of_the_app(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    with app(tmp_path) as http:
        for _ in range(2):
            response = http.put("/expenses/e-1", json={"employee": "Ada", "amount": "12.50"})
            assert (response.status_code, response.json()) == (202, {"id": "e-1"})
        assert http.get("/expenses/e-1").json() == {"approved_by": None}
        assert http.get("/expenses/e-2").status_code == 404
    with app(tmp_path) as http:
        approval = {"url": "/expenses/e-1/approval", "json": {"approver": "Grace"}}
        assert http.post(**approval).json() == {"outcome": "paid 12.50 to Ada"}
        assert http.post(**approval).status_code == 409
        assert http.get("/expenses/e-1").json() == {"approved_by": "Grace"}
