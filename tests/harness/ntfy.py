"""A real ntfy server on loopback."""

import json
import urllib.request
from typing import Any

from harness.checks import PATIENCE_SECS, require_tool, wait_until
from harness.machine import Machine
from harness.ports import free_port

HIGH = 4  # as a message's "priority"; the default is left out

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Ntfy:
    """It ends with the machine. `url` is a topic's. A private one wants `token` or `login`."""

    topic = "lab-gpus"
    login = "herd:pass-of-the-herd"

    def __init__(self, machine: Machine, private: bool = False, **settings: object) -> None:
        """`settings` are those of ntfy's server.yml, with _ for -."""
        self._program = require_tool("ntfy")
        address = f"127.0.0.1:{free_port()}"
        self.server = f"http://{address}"
        self.url = f"{self.server}/{self.topic}"
        self.token = ""
        self._machine = machine
        self._config = machine.root / f"ntfy-{address}.yml"
        # Reading the topic again and again must not use up the allowance of requests.
        settings = {"listen_http": address, "visitor_request_limit_burst": 100_000} | settings
        # Its cache in memory fails a read or a write that meets the other.
        settings["cache_file"] = str(self._config.with_suffix(".cache"))
        settings["cache_startup_queries"] = "pragma journal_mode = WAL; pragma synchronous = off;"
        if private:
            database = str(self._config.with_suffix(".db"))
            settings |= {"auth_file": database, "auth_default_access": "read-only"}
        self._config.write_text(json.dumps({k.replace("_", "-"): v for k, v in settings.items()}))
        self.process = machine.start(self._program, "serve", "--config", self._config)
        wait_until(self._is_up, "ntfy to listen")
        if private:
            user, password = self.login.split(":")
            self._administer("user", "add", "--role=admin", user, NTFY_PASSWORD=password)
            words = self._administer("token", "add", user).split()
            self.token = next(word for word in words if word.startswith("tk_"))

    def _administer(self, command: str, *arguments: str, **env: str) -> str:
        done = self._machine.execute(
            self._program, command, "--config", self._config, *arguments, env=env
        )
        assert done.returncode == 0, done
        return done.stdout + done.stderr

    def _is_up(self) -> bool:
        assert self.process.returncode is None, self.process
        try:
            return bool(self._get(f"{self.server}/v1/health"))
        except OSError:
            return False

    def _get(self, url: str) -> bytes:
        with _direct.open(url, timeout=PATIENCE_SECS) as answer:
            return bytes(answer.read())

    def messages(self) -> list[dict[str, Any]]:
        """The topic's messages, oldest first, with "title", "message" and maybe "priority"."""
        return [json.loads(line) for line in self._get(f"{self.url}/json?poll=1").splitlines()]

    def wait_for(self, word: str, count: int = 1) -> dict[str, Any]:
        """The `count`th message with the word in its title, once it has come."""

        def matching() -> list[dict[str, Any]]:
            return [each for each in self.messages() if word in each.get("title", "")]

        wait_until(lambda: len(matching()) >= count, f"a notification of {word!r}")
        return matching()[count - 1]
