"""Turns gRPC's account of a failed connection into a cause and a remedy."""

import re

from gpuferry._transport.address import DEFAULT, Address
from gpuferry.errors import Code, Error

_HUNG_UP = "socket closed|reset by peer|broken pipe|end of"
# The first whose pattern is in gRPC's message applies.
_TLS_REMEDIES = {
    "hostname verif": "dial a name in the daemon's certificate, or give one as tls_server_name",
    "verify_failed": "check that tls_ca signed the daemon's certificate, and that it is in date",
    "security handshaker": "grpcio cannot use an Ed448 or RSA-PSS tls_key; use RSA or ECDSA",
    "wrong_version": "check that the daemon uses TLS",
    "handshake (read|write)|handshake_failure": (
        "check that the daemon uses TLS, with an RSA, P-256 or P-384 key: grpcio cannot verify "
        "an Ed25519, Ed448, P-521 or RSA-PSS one"
    ),
    f"{_HUNG_UP}|handshake|ssl": "check that the daemon uses TLS, and that it trusts tls_cert",
}


def cannot_connect(address: Address, tls: bool, error: Error, timeout: float) -> str:
    """Empty if the daemon did answer."""
    text = str(error)
    why = {
        Code.DEADLINE_EXCEEDED: f"no answer within {timeout:g} s",
        Code.UNIMPLEMENTED: "what answers there is not gpuferry",
        Code.UNAVAILABLE: _cause(text),
    }.get(error.code)
    if why is None:
        return ""
    flag = "" if str(address) == DEFAULT else f" --listen {address}"
    remedy = f"start a daemon with `gpuferryd{flag}`, or name another in GPUFERRY_SERVER"
    where = f"{address.name} at {address}" if address.name else str(address)
    if address.proxy:
        where += f" through the proxy {address.proxy}"
        remedy = f"check the proxy, or add {address.host} to no_proxy"
    remedies = _TLS_REMEDIES if tls else {_HUNG_UP: "if the daemon uses TLS, give tls_ca"}
    said = text.replace(str(address), "")  # A host may be called "ssl".
    fitting = (one for pattern, one in remedies.items() if re.search(pattern, said, re.IGNORECASE))
    return f"cannot connect to {where} ({why}); {next(fitting, remedy)}"


def _cause(text: str) -> str:
    """The words of the TLS library or of the system, near the end of a long message."""
    if found := re.search("OPENSSL_internal:(.*?)(: Invalid certificate verif.*|: OK)?$", text):
        return found[1]
    return text.rpartition(": ")[2].rstrip("].")
