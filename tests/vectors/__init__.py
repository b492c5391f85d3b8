"""Test vectors, with bytes in hexadecimal. generate.py writes all but the stored ones.

primitives.json
    A `function`, its `arguments` and its `result`. A plan is k, t, c, d. `pack` takes its lanes as
    words of 64 bits, or 128.
private-codecs.json
    The same, for the widths, deviations and unnoised lanes of the clipped sum, noisy union and
    histogram, with the salt `salt`. A `target` is epsilon, delta, rounds, share. A `setting` is n,
    the honest clients, the members.
rounds.json
    The settings, `round_id` and any `ring`; each client's `identity`, `input` and `entropy` (all
    that it draws, joined); the `transcript`; the `outcome` or its error.
series.json
    The settings and clients; the `round_ids` and `rings` in order of use; `rounds`, each with its
    context, codec, inputs and any `tunings`; the `transcript` by exchange; the `outcomes`. A member
    that `forgets` loses its keys before that round, and one that `refuses` does so in that phase.
committee.json
    As rounds.json, with `members`, the senders as `clients`, and the server's `tuning`. The round
    id is the first 32 bytes of `server_entropy`.
proof-parts.json
    As primitives.json. `parameters` are W, p, n, m, y and the elements in each block, or null if no
    field fits. `digits` gives the weights first. `subset_sums` takes the lanes that are not zero.
proved.json
    As committee.json, but `server_entropy` is all that the server draws. A member adds its `noise`
    and draws none. A codec's `privacy` is a target, and `skellam` a stated deviation. After a
    sender with `then_verify`, the server verifies what it holds. The rows of "verify" are those of
    each batch in turn. An outcome names the `rejected`, and rounds a clipped sum to 9 decimals.
failures.json, series-failures.json, committee-failures.json, proved-failures.json
    A `message` that stands in for one request or reply, and the `error` that it must cause. One
    marked `after` follows the true request.
stored-1.json, stored-1-defaults.json
    Identities and saved clients of version 1. The second has rounds with the first release's
    default precision, and with part of a roster.
stored-2.json
    Saved clients of version 2, saved members and a ledger entry.
stored-3.json
    A saved committee member, and a budget file compressed with zlib.

A transcript has a row of client, request and reply for each exchange; in a `hashed` round it gives
the SHA-256 of each message. A party sends nothing from its phase `silent_from` on, and `forges`
replaces its reply in one phase. `server_entropy` otherwise matters only to this library.

A codec's `tensors` lists each path, shape and dtype, and an input has one flat list for each. An
input of null is unusable. In a model, null is a tensor left out, and infinity and NaN are text.
Results have the input's dtype, except that a float16 sum is float32. An outcome has a `tally`
unless both counts are 0. The dither is left out: its normals are 0, and draw no entropy.
"""

import json
from pathlib import Path

FOLDER = Path(__file__).parent


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text(encoding="ascii"))
