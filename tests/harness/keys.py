"""Certificates, NKeys and credentials files, as a NATS server's administrator would issue them."""

import base64
import binascii
import json
import os
import time
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness.checks import require_tool
from harness.machine import Machine

UNLIMITED = dict.fromkeys(("subs", "data", "payload"), -1)
JETSTREAM = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)


def write_secret(machine: Machine, name: str, text: str) -> Path:
    path = machine.work / name
    path.write_text(text)
    path.chmod(0o600)
    return path


class Certificate:
    """It is an authority unless it has an issuer."""

    def __init__(
        self, machine: Machine, name: str, issuer: "Certificate | None" = None, hosts: str = ""
    ) -> None:
        self.cert, self.key = machine.work / f"{name}.pem", machine.work / f"{name}.key"
        words: list[object] = ["-subj", f"/CN={name}", "-out", self.cert, "-keyout", self.key]
        words += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        if issuer:
            words += ["-CA", issuer.cert, "-CAkey", issuer.key]
            words += ["-addext", "basicConstraints=CA:FALSE"]
        if hosts:
            words += ["-addext", f"subjectAltName={hosts}"]
        done = machine.execute(require_tool("openssl"), "req", "-x509", *words)
        assert done.returncode == 0, done


def _with_checksum(data: bytes) -> str:
    checksum = binascii.crc_hqx(data, 0).to_bytes(2, "little")
    return base64.b32encode(data + checksum).decode().rstrip("=")


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class NKey:
    """The role is "operator", "account" or "user". Its initial starts the public key."""

    def __init__(self, role: str = "user") -> None:
        self._role = role
        seed = os.urandom(32)
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        public = self._private.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)
        initial, seed_initial = (ord(letter) - ord("a") for letter in (role[0], "s"))
        self.public = _with_checksum(bytes([initial << 3]) + public)
        self.seed = _with_checksum((seed_initial << 11 | initial << 6).to_bytes(2, "big") + seed)

    def vouch_for(self, other: "NKey", **rights: Any) -> str:
        """A JWT."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        claims = {"iss": self.public, "sub": other.public, "iat": int(time.time())}
        claims["nats"] = {"type": other._role, "version": 2} | rights
        signed = ".".join(_base64url(json.dumps(part).encode()) for part in (header, claims))
        return f"{signed}.{_base64url(self._private.sign(signed.encode()))}"


class Operator:
    """A server with `settings` admits the users of `account`, which may use JetStream."""

    def __init__(self) -> None:
        key, system, self.account = NKey("operator"), NKey("account"), NKey("account")
        limits = UNLIMITED | {"conn": -1}
        self.settings = {
            "operator": key.vouch_for(key),
            "system_account": system.public,
            "resolver": "MEMORY",
            "resolver_preload": {
                system.public: key.vouch_for(system, limits=limits),
                self.account.public: key.vouch_for(self.account, limits=limits | JETSTREAM),
            },
        }

    def credentials(self, user: NKey) -> str:
        """The text of a .creds file."""
        parts = {
            "NATS USER JWT": self.account.vouch_for(user, **UNLIMITED),
            "USER NKEY SEED": user.seed,
        }
        return "".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n"
            for name, text in parts.items()
        )
