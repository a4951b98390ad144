"""HOST:PORT, [IPV6]:PORT or unix:PATH, and lists of them."""

import contextlib
import ipaddress
import os
import re
import socket
import urllib.parse
from dataclasses import dataclass, field

_DEFAULT_PORT = 7455
DEFAULT = f"127.0.0.1:{_DEFAULT_PORT}"
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_BYPASS_VARIABLES = ("no_grpc_proxy", "no_proxy", "NO_PROXY")
_FORM = re.compile(
    r"""(?: (?P<tls> https | grpcs | grpc\+tls ) ://
          | (?: http | grpc | grpc\+tcp | tcp ) ://
          | dns:/// | (?: dns | ipv4 | ipv6 ) : (?! \d+ $ ) )?
        (?: \[ (?P<ipv6> [^/\s\[\]]+ ) \] | (?! \d+ /? $ ) (?P<host> [^/\s:@\[\]]+ ) )
        (?: : (?P<port> [0-9]{1,5} ) )? /?""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class Address:
    host: str = ""
    port: int = 0
    path: str = ""
    name: str = ""  # that `host` was resolved from
    needs_tls: bool = field(default=False, compare=False)  # Its scheme said so.

    @classmethod
    def parse_list(cls, text: str) -> list["Address"]:
        return [cls.parse(part.strip()) for part in text.split(",")]

    @classmethod
    def parse(cls, text: str) -> "Address":
        if text.startswith("unix:"):
            path = text[7 if text.startswith("unix:///") else 5 :]
            if 0 < len(os.fsencode(path)) < 108:
                return cls(path=path)
            raise ValueError(f"bad address {text!r}: a socket's path has 1 to 107 bytes")
        found = _FORM.fullmatch(text)
        if not found or (port := int(found["port"] or _DEFAULT_PORT)) > 65535:
            raise ValueError(f"bad address {text!r}: write HOST:PORT, [IPV6]:PORT or unix:PATH")
        return cls(found["ipv6"] or found["host"], port, needs_tls=bool(found["tls"]))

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
        if one_host and self.proxy:
            return [self]  # The proxy goes by the name.
        return [Address(host, self.port, name=self.host) for host in families]

    @property
    def proxy(self) -> str:
        """The HOST:PORT that gRPC would go through. Empty if the daemon is dialled directly."""
        url = next(filter(None, map(os.environ.get, _PROXY_VARIABLES)), "")
        bypass = ",".join(
            ["0.0.0.0", "::", *(os.environ.get(name, "") for name in _BYPASS_VARIABLES)]
        )
        if self.is_local or self.name or any(map(self._matches, bypass.lower().split(","))):
            return ""
        return url.rpartition("@")[2].rpartition("//")[2].rstrip("/")

    def _matches(self, entry: str) -> bool:
        if (entry := entry.strip()) == "*":
            return True
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host) in ipaddress.ip_network(entry, strict=False)
        domain = "." + entry.lstrip("*.")
        return bool(entry) and any(f".{x}".lower().endswith(domain) for x in (self.host, self))

    @property
    def target(self) -> str:
        """As gRPC spells it."""
        if not self.path:
            return f"dns:///{self}"
        return "unix:" + urllib.parse.quote(os.fsencode(os.path.abspath(self.path)), safe="")
