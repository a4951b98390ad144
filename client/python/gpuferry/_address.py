"""HOST:PORT, [IPV6]:PORT or unix:PATH."""

import ipaddress
import os
import re
import urllib.parse
from dataclasses import dataclass

DEFAULT = "127.0.0.1:7455"


@dataclass(frozen=True)
class Address:
    host: str = ""
    port: int = 0
    path: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.startswith("unix:"):
            path = text[7 if text.startswith("unix:///") else 5 :]
            if "," in path:
                raise ValueError(f"bad address {text!r}: gRPC cannot dial a path with a comma")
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
    def target(self) -> str:
        """As gRPC spells it."""
        if not self.path:
            return f"dns:///{self}"
        return "unix:" + urllib.parse.quote(os.fsencode(os.path.abspath(self.path)), safe="")
