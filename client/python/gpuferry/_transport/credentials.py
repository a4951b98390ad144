"""What a client trusts and what it shows. Their files are reread, so that it follows rotation."""

import codecs
import contextlib
import os
import re
import ssl
import time

from gpuferry._transport.address import Address
from gpuferry._transport.carrier import Headers

File = str | os.PathLike[str]

_MAX_FILE_BYTES = 4 << 20


class Credentials:
    """Each setting that is not given comes from its GPUFERRY_CLIENT_ variable."""

    def __init__(
        self,
        *,
        tls_ca: File | None,
        tls_cert: File | None,
        tls_key: File | None,
        tls_server_name: str | None,
        token: str | None,
        token_file: File | None,
        insecure: bool | None,
    ) -> None:
        for name, value in {"token": token, "tls_server_name": tls_server_name}.items():
            if not isinstance(value, str | None):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
        if not isinstance(insecure, bool | None):
            raise TypeError(f"insecure must be a bool, not {type(insecure).__name__}")
        self._insecure = _switch("insecure") if insecure is None else insecure
        self.server_name = tls_server_name or _variable("tls_server_name")
        given = {"tls_ca": tls_ca, "tls_cert": tls_cert, "tls_key": tls_key}
        self._tls_files = {
            name: _Source(name, path)
            for name, value in given.items()
            if (path := value or _variable(name))
        }
        if ("tls_cert" in self._tls_files) != ("tls_key" in self._tls_files):
            raise ValueError("tls_cert and tls_key go together")
        if (self._tls_files or self.server_name) and "tls_ca" not in self._tls_files:
            raise ValueError(
                "tls_cert, tls_key and tls_server_name need tls_ca, which turns TLS on"
            )
        both = "token and token_file"
        if not (token or token_file):
            token, token_file = _variable("token"), _variable("token_file")
            both = "GPUFERRY_CLIENT_TOKEN and GPUFERRY_CLIENT_TOKEN_FILE"
        if token and token_file:
            raise ValueError(f"give only one of {both}")
        self._token_file = _Source("token_file", token_file) if token_file else None

        self.headers = _bearer(token.encode(errors="replace"), "the token") if token else ()
        self.pem: list[bytes] = []  # ca, or ca, cert and key; a new list after each change
        self.tls: ssl.SSLContext | None = None  # with the same, unless some came through a pipe
        self._read_token()
        self._read_tls()
        self._read_at = time.monotonic()

    def check_safe_for(self, address: Address) -> None:
        if address.needs_tls and not self.pem:
            raise ValueError(f"the address of {address} asks for TLS; give tls_ca")
        if self.headers and not (self.pem or address.is_local or self._insecure):
            raise ValueError(
                f"the token would travel to {address} unencrypted; give tls_ca, or insecure=True"
            )

    def refresh(self, at_once: bool = False) -> None:
        """A file that is missing or half written changes nothing."""
        if (now := time.monotonic()) - self._read_at >= 1 or at_once:
            self._read_at = now
            for read in (self._read_token, self._read_tls):
                with contextlib.suppress(ValueError):
                    read()

    def _read_token(self) -> None:
        if self._token_file:
            self.headers = _bearer(self._token_file.read(), str(self._token_file))

    def _read_tls(self) -> None:
        files = list(self._tls_files.values())
        if (pem := [file.read() for file in files]) != self.pem:
            tls = _load_tls(*files)
            if pem != [file.read() for file in files]:
                raise ValueError("the TLS files changed while they were read")
            self.tls, self.pem = tls, pem


class _Source:
    """A file. A pipe is read only once."""

    def __init__(self, setting: str, path: File) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"{setting} must be a path, not {type(path).__name__}")
        if "-----BEGIN" in os.fspath(path):
            raise ValueError(f"{setting} takes a file's path, not its contents")
        if re.fullmatch(r"[\w+=-][\w+/=-]{15,}", os.fspath(path)) and not os.path.exists(path):
            raise ValueError(
                f"{setting} names no file; the value is not shown, as it may be a token"
            )
        self._setting, self.path = setting, os.path.abspath(path)
        self.is_regular = os.path.isfile(path)
        self._content: bytes | None = None

    def __str__(self) -> str:
        return f"{self._setting} {self.path}"

    def read(self) -> bytes:
        if self._content is None or self.is_regular:
            try:
                with open(self.path, "rb") as file:
                    content = file.read(_MAX_FILE_BYTES + 1)
            except OSError as error:
                raise ValueError(f"cannot read {self}: {error.strerror}") from None
            if len(content) > _MAX_FILE_BYTES:
                raise ValueError(f"{self} is too large")
            self._content = content.removeprefix(codecs.BOM_UTF8)
        return self._content


def _variable(setting: str) -> str:
    return os.environ.get(f"GPUFERRY_CLIENT_{setting.upper()}", "")


def _switch(setting: str) -> bool:
    value = _variable(setting).lower()
    if value not in ("", "0", "false", "no", "1", "true", "yes"):
        raise ValueError(f"GPUFERRY_CLIENT_{setting.upper()} is 1 or 0, not {value!r}")
    return value in ("1", "true", "yes")


def _bearer(text: bytes, source: str) -> Headers:
    token = text.removeprefix(codecs.BOM_UTF8).strip()
    if not re.fullmatch(rb"[!-~]{1,4096}", token):
        raise ValueError(f"{source} must be one word of up to 4096 visible ASCII characters")
    return (("authorization", f"Bearer {token.decode()}"),)


def _load_tls(
    ca: _Source, cert: _Source | None = None, key: _Source | None = None
) -> ssl.SSLContext | None:
    """It also checks them for gRPC, which would take any bytes and later only fail to connect."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_verify_locations(cadata=ca.read().decode("ascii", "ignore"))
    except (OSError, ValueError):
        raise ValueError(f"{ca} holds no PEM certificate, or a damaged one") from None
    if cert and key:
        if not (cert.is_regular and key.is_regular):
            return None
        try:
            context.load_cert_chain(cert.path, key.path, password="")
        except OSError:
            raise ValueError(
                f"{cert} and {key} are not a PEM certificate and its unencrypted key"
            ) from None
    return context
