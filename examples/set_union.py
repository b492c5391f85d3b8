"""Which articles did anyone read? The server learns that, but not who read one or how many did.

`secure_union` simulates every party in this process. To deploy, give the server and the clients the
codec `BitmapUnion(universe)` or `SketchUnion(capacity)`, in any kind of round.
"""

import secagg


def main():
    # With a catalogue, items are numbers and traffic follows the catalogue's size.
    numbered = secagg.secure_union([{3, 17}, {17, 64_000}, {17}], universe=65_000)
    print(sorted(numbered.value), f"{numbered.cost.clients[0].total.sent:,} bytes per client")

    # Without one, items are ints, strings or bytes and traffic follows the union's size.
    histories = [{"tides", "chess"}, {"chess", "rye bread"}, {"chess"}]
    named = secagg.secure_union(histories, capacity=100, max_length=16)
    print(sorted(named.value), f"{named.cost.clients[0].total.sent:,} bytes per client")

    try:
        secagg.secure_union(histories, capacity=2)
    except secagg.CapacityExceeded as error:
        print(error)


if __name__ == "__main__":
    main()
