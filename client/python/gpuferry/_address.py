"""HOST:PORT, [IPV6]:PORT or unix:PATH, and lists of them."""

import ipaddress
import os
import re
import socket
import urllib.parse
from dataclasses import dataclass

DEFAULT = "127.0.0.1:7455"
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")


@dataclass(frozen=True)
class Address:
    host: str = ""
    port: int = 0
    path: str = ""
    name: str = ""  # that `host` was resolved from

    @classmethod
    def parse_list(cls, text: str) -> list["Address"]:
        return [cls.parse(part.strip() if "," in text else part) for part in text.split(",")]

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.startswith("unix:"):
            path = text[7 if text.startswith("unix:///") else 5 :]
            if 0 < len(os.fsencode(path)) < 108:
                return cls(path=path)
            raise ValueError(f"bad address {text!r}: a socket's path has 1 to 107 bytes")
        found = re.fullmatch(r"(?:\[([^/\s]+)\]|([^/\s:]+)):([0-9]{1,5})", text)
        if not found or int(found[3]) > 65535:
            raise ValueError(f"bad address {text!r}: write HOST:PORT, [IPV6]:PORT or unix:PATH")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return bool(self.path) or self.host.lower() == "localhost"

    @property
    def is_name(self) -> bool:
        """Whether it may stand for several daemons."""
        try:
            ipaddress.ip_address(self.host)
        except ValueError:
            return not self.is_local
        return False

    def resolve(self) -> list["Address"]:
        """One for each daemon, or none if the name does not resolve."""
        if not self.is_name:
            return [self]
        try:
            records = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return []
        families = {str(record[4][0]): record[0] for record in records}
        one_host = len(set(families.values())) == len(families)
        if one_host and any(map(os.environ.get, _PROXY_VARIABLES)):
            return [self]  # The proxy, and no_proxy, go by the name.
        return [Address(host, self.port, name=self.host) for host in families]

    @property
    def target(self) -> str:
        """As gRPC spells it."""
        if not self.path:
            return f"dns:///{self}"
        return "unix:" + urllib.parse.quote(os.fsencode(os.path.abspath(self.path)), safe="")
