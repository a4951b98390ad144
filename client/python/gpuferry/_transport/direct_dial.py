"""Makes a direct connection."""

import contextlib
import ipaddress
import select
import socket
import ssl
import time
from typing import Any

from gpuferry._transport.address import Address
from gpuferry._transport.credentials import Credentials
from gpuferry._transport.direct_link import END, GREETING, PREFACE, Link, frame, lines
from gpuferry.errors import Code, failure


def obstacle(address: Address, credentials: Credentials) -> str:
    """Why it is no use trying, if it is not."""
    if not hasattr(select, "poll"):
        return "this system has no poll"
    if credentials.pem and not credentials.tls:
        return "Python's ssl cannot read tls_cert or tls_key from a pipe"
    return address.proxy and f"the way to the daemon leads through the proxy {address.proxy}"


def dial(address: Address, credentials: Credentials, seconds: float) -> tuple[Link, str]:
    """A connection that has been greeted, and its daemon's instance id.

    UNAVAILABLE means that nothing listens there, and FAILED_PRECONDITION that something does but
    has not answered as a daemon in time.
    """
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as on_failure:
        try:
            connected = on_failure.enter_context(_connect(address, seconds))
        except OSError as error:
            why = f"cannot connect to {address} ({error.strerror or error})"
            raise failure(Code.UNAVAILABLE, why) from None
        try:
            if not address.path:
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connected.sendall(PREFACE)
            if tls := credentials.tls:
                name = credentials.server_name or address.name or address.host or "localhost"
                connected = tls.wrap_socket(connected, server_hostname=name.removesuffix("."))
                _check_name(on_failure.enter_context(connected), name)
            link = Link(connected)
            link.deadline = deadline
            link.queue([frame(GREETING, lines(credentials.headers))])
            kind, *header = link.read_header()
            if kind != END:
                raise ConnectionError("the answer was not a daemon's")
            code, message, trailers = link.read_end(*header)
            if code == Code.OK:
                on_failure.pop_all()
                return link, trailers.get("gpuferry-instance", "")
        except TimeoutError:
            code, message = Code.UNKNOWN, f"no answer within {seconds:g} s"
        except (OSError, ValueError) as error:
            code, message = Code.UNKNOWN, str(error)
    if code == Code.UNAUTHENTICATED:
        raise failure(code, message)
    raise failure(Code.FAILED_PRECONDITION, f"the greeting failed, perhaps at a proxy ({message})")


def _connect(address: Address, seconds: float) -> socket.socket:
    if not (address.path or _is_ip(address.host)):
        return socket.create_connection((address.host, address.port), seconds)
    ip_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    with socket.socket(socket.AF_UNIX if address.path else ip_family) as new:
        new.settimeout(seconds)
        new.connect(address.path or (address.host, address.port))
        return new.dup()


def _check_name(connected: ssl.SSLSocket, name: str) -> None:
    """As in gRPC, the common name counts only if the certificate has no other names at all."""
    certificate: Any = connected.getpeercert()
    others = dict(certificate.get("subjectAltName", ()))
    if others and "DNS" not in others and not _is_ip(name):
        raise ConnectionError(f"the certificate is not for {name}")


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
