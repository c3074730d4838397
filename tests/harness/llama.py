"""A real llama-server on loopback, with a tiny model."""

import hashlib
import http.client
import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

from harness.build import ROOT, TOOLS
from harness.checks import PATIENCE_SECS, require_conda, require_tool
from harness.ports import free_port

RECIPE = ROOT / "tests/workloads/tiny_gguf.py"


def tiny_model() -> Path:
    """The model's file. It is made once for each version of its recipe."""
    model = TOOLS / f"share/tiny-{hashlib.sha256(RECIPE.read_bytes()).hexdigest()[:8]}.gguf"
    if not model.exists():
        require_conda("gguf")
        draft = model.with_suffix(f".{os.getpid()}")
        subprocess.run([TOOLS / "bin/python", "-I", RECIPE, draft], check=True)
        draft.rename(model)
    return model


class Llama:
    """The server's command line and a client for it. The test starts it, or has gpuherd do so."""

    def __init__(self) -> None:
        self.program = require_tool("llama-server")
        self.model = tiny_model()
        self.port = free_port()
        self.health_url = f"http://127.0.0.1:{self.port}/health"
        self.options = ["--threads", "1", "--parallel", "1", "--no-webui", "--offline"]
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        self.argv = [self.program, "--model", str(self.model), *address, *self.options]

    def _connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECS)

    def _ask(self, **request: object) -> http.client.HTTPResponse:
        body = json.dumps({"messages": [{"role": "user", "content": "hello"}], **request})
        headers = {"Content-Type": "application/json", "Connection": "close"}
        connection = self._connect()
        connection.request("POST", "/v1/chat/completions", body, headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def is_healthy(self) -> bool:
        try:
            with closing(self._connect()) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def chat(self) -> str:
        """The answer to a short chat completion."""
        with self._ask(max_tokens=8) as response:
            return str(json.load(response)["choices"][0]["message"]["content"])

    def leave_request_open(self) -> http.client.HTTPResponse:
        """Start a very long answer, and return once its first piece has come."""
        response = self._ask(max_tokens=30000, stream=True)
        assert response.readline().startswith(b"data:")
        return response
