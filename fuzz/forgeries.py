"""Changes to a true HTTP request, made before or after it is signed."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote_from_bytes

import secagg
from secagg.drivers.http.series.wire import REPLY, digest_of
from secagg.drivers.http.signing import signed_headers
from secagg.protocol.framing import read_frames
from tests.reference import wire

from .committee import MODES as FRAME_MODES
from .edits import edited
from .http_scenes import IDENTITIES

METHODS = ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS"]
_ENDINGS = ["place", "upload", "payload", "session", "news", "reply", "decline", "", "a\nb/"]
_PATHS = ["/health", "/metrics", "/duties", "/downloads/model", "/calls/default"]
_PARAMETERS = ["session", "round", "step", "part", "listen", "ended", "ticket", "after", "busy"]
_HEADERS = ["secagg-identity", "secagg-host", "secagg-digest", "secagg-signature"]
_HEADERS += ["prefer", "content-length", "host"]
_VALUES = ["", "0", "1", "2", "-1", "1e3", "nan", "true", "9" * 30, "9" * 5000, "%ff%00", "²"]
_SIGNERS = [*IDENTITIES.values(), secagg.Identity.generate()]


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes

    @property
    def target(self):
        return self.path + f"?{self.query}" * bool(self.query)

    def signed_by(self, identity):
        digest = hashlib.sha256(self.body).digest()
        if self.path == REPLY:
            with suppress(secagg.BadMessage):
                digest = digest_of([frame.checksum for frame in read_frames(self.body)])
        host = self.headers["secagg-host"]
        signed = signed_headers(identity, host, self.method, self.target, digest)
        return replace(self, headers=self.headers | signed)


def _pick(choices, script):
    return choices[script[0] % len(choices)] if script else choices[0]


def _changed_text(text, script):
    """Return an awkward value for a short script, and for a longer one the text with its edits."""
    if len(script) < 3:
        return _pick(_VALUES, script)
    return edited(text.encode("latin-1"), script).decode("latin-1")


def _with_query(request, query):
    """Escape what an HTTP parser would refuse before the app saw it."""
    return replace(request, query=quote_from_bytes(query.encode("latin-1"), "%&=,+-"))


def other_endpoint(request, script):
    siblings = [f"{request.path.rpartition('/')[0]}/{ending}" for ending in _ENDINGS]
    path = _pick([request.path, *siblings, *_PATHS], script[1:])
    return replace(request, method=_pick(METHODS, script), path=path)


def edit_path(request, script):
    rest = edited(request.path[1:].encode(), script)
    return replace(request, path="/" + rest.decode(errors="replace"))


def edit_query(request, script):
    return _with_query(request, edited(request.query.encode(), script).decode("latin-1"))


def edit_parameter(request, script):
    parameters = dict(pair.partition("=")[::2] for pair in request.query.split("&") if pair)
    name = _pick(_PARAMETERS, script)
    parameters[name] = _changed_text(parameters.get(name, ""), script[1:])
    return _with_query(request, "&".join(map("=".join, parameters.items())))


def edit_header(request, script):
    name = _pick(_HEADERS, script)
    value = _changed_text(request.headers.get(name, ""), script[1:])
    value = "".join(c for c in value if c >= " " and c != "\x7f")  # as an HTTP parser demands
    return replace(request, headers=request.headers | {name: value})


def edit_body(request, script):
    return replace(request, body=edited(request.body, script))


def edit_frame(request, script):
    """Change one frame, and repair its envelope."""
    if not request.body:
        return edit_body(request, script)
    frames = wire.split(request.body)
    at = _pick(range(len(frames)), script)
    frames[at] = _pick(FRAME_MODES, script[1:])(frames[at], script[2:])
    return replace(request, body=b"".join(frames))


MODES = [other_endpoint, edit_path, edit_query, edit_parameter, edit_header, edit_body, edit_frame]
UNSIGNED, OLD_SIGNATURE, SAME_SIGNER, OTHER_SIGNER = SIGNINGS = range(4)


def forged(true, mode, signing, script):
    """Return `true` with the edits of `script`, and with the signature that `signing` names."""
    request = MODES[mode % len(MODES)](true, script)
    if signing % 4 == UNSIGNED:
        kept = {name: value for name, value in request.headers.items() if "secagg" not in name}
        return replace(request, headers=kept)
    if signing % 4 == OLD_SIGNATURE or "secagg-identity" not in true.headers:
        return request
    own = IDENTITIES[true.headers["secagg-identity"]]
    return request.signed_by(own if signing % 4 == SAME_SIGNER else _pick(_SIGNERS, [signing // 4]))
