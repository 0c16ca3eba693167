"""TLS, client certificates and API keys, through listeners in front of the dev server."""

import contextlib
import logging
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from urllib.parse import urlencode

import h2.config
import h2.connection
import h2.events
import pytest

from durable_fast import Client, Worker, workflow
from durable_fast.errors import ServerError, TransportError
from tests.support.servers import free_port

KEY = "key-of-the-test"


@workflow
def hello(ctx):
    return "hello"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A folder with an authority, and certificates from it for a server and a client."""
    folder = tmp_path_factory.mktemp("pki")

    def certify(name, *options):
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
        files = "-keyout", f"{name}.key", "-out", f"{name}.pem"
        command = ["openssl", "req", "-x509", *key, *files, "-subj", f"/CN={name}", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    certify("ca")
    issued = "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"
    certify("server", *issued, "-addext", "subjectAltName=DNS:temporal.test")
    certify("client", *issued)
    return folder


@contextlib.contextmanager
def tls_listener(pki, serve, *, demand_certificate=False):
    """Gives a URL whose connections reach `serve(socket)` decrypted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "server.pem", pki / "server.key")
    context.set_alpn_protocols(["h2"])
    if demand_certificate:
        context.load_verify_locations(pki / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                contextlib.suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as peer,
            ):
                serve(peer)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"temporal://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def relay_to(address):
    def relay(peer):
        host, port = address.split(":")
        with socket.create_connection((host, port)) as temporal:
            while True:
                ready = [peer] if peer.pending() else select.select([peer, temporal], [], [])[0]
                if not (data := ready[0].recv(1 << 16)):
                    return
                (temporal if ready[0] is peer else peer).sendall(data)

    return relay


def trust(pki, **more):
    return "?" + urlencode({"tls_ca": pki / "ca.pem", "tls_server_name": "temporal.test", **more})


def run_hello(url, queue, **options):
    with Client(url, **options) as client, Worker(client, queue, workflows=[hello]):
        return client.execute(hello, task_queue=queue)


def test_a_workflow_runs_over_tls_with_an_api_key(pki, address, queue):
    with tls_listener(pki, relay_to(address)) as url:
        assert run_hello(url + trust(pki), queue, token=KEY) == "hello"


@pytest.mark.parametrize("options", [{"tls_server_name": "other.test"}, {"tls_ca": ""}], ids=str)
def test_a_server_that_cannot_be_verified_is_refused(pki, address, options):
    with (
        tls_listener(pki, relay_to(address)) as url,
        Client(url + trust(pki, **options)) as client,
        pytest.raises(TransportError, match=r"(?i)certificate"),
    ):
        client.start(hello, id="never")


def test_a_client_certificate_opens_a_server_that_demands_one(pki, address, queue):
    identity = {"tls_cert": pki / "client.pem", "tls_key": pki / "client.key"}
    with tls_listener(pki, relay_to(address), demand_certificate=True) as url:
        assert run_hello(url + trust(pki, **identity), queue) == "hello"
        with Client(url + trust(pki)) as client, pytest.raises(TransportError):
            client.start(hello, id="never")


@pytest.mark.parametrize("in_url", [False, True])
def test_the_key_is_sent_as_a_bearer_token_and_its_refusal_surfaces(pki, in_url, caplog):
    heard = []

    def refuse(peer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        while data := peer.recv(1 << 16):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.RequestReceived):
                    heard.append(dict(event.headers).get(b"authorization"))
                elif isinstance(event, h2.events.StreamEnded):
                    headers = {":status": "200", "content-type": "application/grpc"}
                    headers |= {"grpc-status": "16", "grpc-message": "expired"}
                    connection.send_headers(event.stream_id, headers.items(), end_stream=True)
            peer.sendall(connection.data_to_send())

    caplog.set_level(logging.DEBUG, "durable_fast")
    with tls_listener(pki, refuse) as url:
        url += trust(pki, api_key=KEY) if in_url else trust(pki)
        with (
            Client(url, token=None if in_url else KEY) as client,
            pytest.raises(ServerError, match="expired") as refused,
        ):
            Worker(client, workflows=[hello]).run()
    assert (refused.value.status, refused.value.reason) == (401, "unauthorized")
    assert set(heard) == {f"Bearer {KEY}".encode()}
    assert KEY not in f"{refused.value!r} {refused.value.details} {client!r} {caplog.text}"


def test_a_key_travels_in_the_clear_only_if_the_url_says_so(temporal_url, queue):
    with Client(temporal_url, token=KEY) as client, pytest.raises(TransportError):
        client.start(hello, id="never")
    assert run_hello(f"{temporal_url}?tls=false", queue, token=KEY) == "hello"


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        (f"?apikey={KEY}", "unknown field `apikey`"),
        ("?task_timeout=0", "task_timeout"),
        ("?tls_cert=client.pem", "tls_cert and tls_key together"),
        ("?tls=false&tls_ca=ca.pem", "tls=false"),
        ("/billing", "give the namespace as namespace="),
    ],
)
def test_a_bad_url_is_explained_without_being_quoted(rest, complaint):
    with pytest.raises(ValueError, match=complaint) as bad:
        Client(f"temporal://127.0.0.1:{free_port()}{rest}").cluster_info()
    assert KEY not in str(bad.value)


def test_a_server_that_is_down_is_named():
    target = f"127.0.0.1:{free_port()}"
    with Client(f"temporal://{target}") as client, pytest.raises(TransportError, match=target):
        client.start(hello, id="never")
