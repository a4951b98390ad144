"""Throwaway certificates, made by the openssl program."""

import itertools
from pathlib import Path

from system import need_programs, output_of

_serials = itertools.count()


def _make(stem, common_name, *options):
    need_programs("openssl")
    cert, key = Path(f"{stem}.crt"), Path(f"{stem}.key")
    command = "openssl req -config /dev/null -x509 -nodes -days 2 -newkey ec -pkeyopt"
    output_of(
        *command.split(),
        "ec_paramgen_curve:P-256",
        *["-subj", f"/CN={common_name}" if common_name else "/O=nameless"],
        *["-out", cert, "-keyout", key, *options],
    )
    return cert, key


class Authority:
    def __init__(self, folder, name):
        self._stem = Path(folder).absolute() / name
        self.cert, self._key = _make(self._stem, name, "-addext", "basicConstraints=CA:TRUE")

    def issue(self, common_name, *sans, options=()):
        """Returns the paths of a certificate and its key. A SAN is like "DNS:localhost"."""
        names = ["-addext", "subjectAltName=" + ",".join(sans)] if sans else []
        signer = ["-CA", self.cert, "-CAkey", self._key]
        return _make(f"{self._stem}-{next(_serials)}", common_name, *signer, *names, *options)
