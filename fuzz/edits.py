"""Read a fuzzer's bytes as edits to good bytes.

libFuzzer keeps only the shortest input for each path, and all rounds share most paths, so whole
messages as seeds would be thrown away. A few edits apply to any scene and any message.
"""

SEED_SCRIPTS = [b"\x00\x05\x00\x01", b"\x2c\x08\x00\x10\x00\x00\x00", b"\xff"]


def edited(good, script):
    """An empty script changes nothing, and one that starts with 0xFF replaces everything."""
    if script.startswith(b"\xff"):
        return script[1:]
    data = bytearray(good)
    while len(script) >= 3:
        action, size = script[0] % 4, script[0] // 4 % 8 + 1
        # Headers are at the front, so half of the edits land there.
        reach = min(len(data), 48) if script[0] & 32 else len(data)
        at = int.from_bytes(script[1:3], "little") % (reach + 1)
        new, script = script[3 : 3 + size], script[3 + size :]
        if action == 0:
            data[at : at + len(new)] = new
        elif action == 1:
            data[at:at] = new
        elif action == 2:
            del data[at : at + size + sum(new)]
        else:
            data[at : at + size] = bytes(byte ^ 0x80 for byte in data[at : at + size])
    return bytes(data)


def edited_rows(rows, script):
    """Each byte removes a client's row, or gives it a copy of a row or a row of zeros."""
    rows, payloads = dict(rows), list(rows.values())
    for byte in script[:16]:
        action, client = divmod(byte, 16)
        if action % 4 == 0:
            rows.pop(client, None)
        else:
            payload = payloads[action % len(payloads)]
            rows[client] = bytes(len(payload)) if action % 4 == 1 else payload
    return rows
