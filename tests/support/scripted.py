"""A transport that gives prepared answers, for those that no server here can be made to give."""

import json

from durable_fast import Client, Response

OURS = {"worker_protocol": {"server_capabilities": {"durable_fast": {"ordered_tasks": True}}}}


class Scripted:
    """Each answer is a body, a (status, body) pair or an exception. The last one repeats."""

    def __init__(self, *answers, cluster_info=None):
        self.answers = list(answers)
        self.cluster_info = cluster_info or {}
        self.requests = []

    def send(self, request):
        if request.path == "/cluster/info" and self.cluster_info != "scripted":
            return Response(200, json.dumps(self.cluster_info).encode())
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        return Response(status, body if isinstance(body, bytes) else json.dumps(body).encode())

    def close(self):
        raise AssertionError("a client must leave a transport that it was given open")

    @property
    def bodies(self):
        return [json.loads(request.body) for request in self.requests]


def scripted(*answers, **options):
    transport = Scripted(*answers, **options)
    return Client(transport=transport), transport
