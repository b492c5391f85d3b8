"""Write the test vectors: `python -m tests.vectors.generate`.

The entropy is public and reaches the library only by patching its one private source.
"""

import json
from contextlib import suppress

from tests.reference import wire

from . import FOLDER, failures, library_side, primitives, rounds
from .play import Failure, Parties

STORED = FOLDER / "stored-1.json"


def dump(value, indent=""):
    """Keep whatever is short, or has no parts to speak of, on one line."""
    line, inner = json.dumps(value), indent + " "
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if len(line) < 200 or not any(isinstance(part, dict | list) for part in parts):
        return line
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + dump(part, inner) for part in value) + f"\n{indent}]"
    entries = (f"{inner}{json.dumps(key)}: {dump(part, inner)}" for key, part in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def files():
    played = rounds.vectors()
    contents = {
        "primitives.json": list(primitives.vectors()),
        "rounds.json": played,
        "failures.json": failures.vectors(played),
    }
    return {name: dump(content) + "\n" for name, content in contents.items()}


def saved_clients(case, index=1):
    """Yield a client of a recorded round, saved before each request and at both of its ends."""

    def saved(client):
        place = {"round": case["name"], "client": index, "phase": client.party.phase.value}
        return place | {"entropy_used": client.entropy.used, "saved": client.party.save().hex()}

    for phase in [*case["transcript"], "done"]:
        parties = Parties(case, library_side, library_side)
        parties.play(until=(phase, index))
        yield saved(parties.clients[index])
    parties = Parties(case, library_side, library_side)
    kind, _, digest, _ = wire.parse(parties.play(until=("shares", index)))
    with suppress(Failure):
        parties.clients[index].respond(wire.frame(kind, index, digest, b""))
    yield saved(parties.clients[index])


def stored_formats():
    played = rounds.vectors()[:2]
    return {
        "identities": [
            {"secret": me.export(), "public": str(me.public), "key": me.public.key.hex()}
            for me in library_side.identities_of(played[0])
        ],
        "clients": [saved for case in played for saved in saved_clients(case)],
    }


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="ascii")
    # Never rewritten: it stands for what users stored with the first release of this format.
    if not STORED.exists():
        STORED.write_text(dump(stored_formats()) + "\n", encoding="ascii")
