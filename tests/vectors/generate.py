"""Write the test vectors: `python -m tests.vectors.generate`.

The entropy is public and reaches the library only by patching its one private source.
"""

import json

from . import (
    FOLDER,
    committee,
    committee_failures,
    failures,
    primitives,
    private_codecs,
    proof_parts,
    proved,
    proved_failures,
    rounds,
    series,
    series_failures,
)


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
    played, played_series = rounds.vectors(), series.vectors()
    played_committees, played_proofs = committee.vectors(), proved.vectors()
    contents = {
        "primitives.json": list(primitives.vectors()),
        "private-codecs.json": list(private_codecs.vectors()),
        "rounds.json": played,
        "failures.json": failures.vectors(played),
        "series.json": played_series,
        "series-failures.json": series_failures.vectors(played_series),
        "committee.json": played_committees,
        "committee-failures.json": committee_failures.vectors(played_committees),
        "proof-parts.json": list(proof_parts.vectors()),
        "proved.json": played_proofs,
        "proved-failures.json": proved_failures.vectors(played_proofs),
    }
    return {name: dump(content) + "\n" for name, content in contents.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="ascii")
