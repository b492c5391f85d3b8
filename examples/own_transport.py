"""A lone round over a transport of your own: here, one pipe to each client process.

The library turns bytes into bytes. The transport's part is to deliver them, to know which client
sent a reply, and to decide how long to wait.
"""

import multiprocessing
import time
from multiprocessing.connection import wait

import numpy as np

import secagg

CODEC = secagg.codecs.Sum(np.zeros(3), bound=100.0)
SECONDS_PER_PHASE = 30


def run_client(pipe, secret, roster, value, crashes_at):
    client = secagg.Client(secagg.Identity.load(secret), secagg.Policy(roster, CODEC), value)
    while not client.done and client.phase != crashes_at:
        pipe.send_bytes(client.respond(pipe.recv_bytes()))


def run_server(pipes, roster):
    server = secagg.Server(secagg.Round(roster, CODEC))
    while not server.done:
        deadline = time.monotonic() + SECONDS_PER_PHASE
        for index, request in server.requests():
            try:
                pipes[index].send_bytes(request)
            except OSError:
                server.drop(index, "the pipe is closed")
        while server.waiting and (left := deadline - time.monotonic()) > 0:
            for pipe in wait([pipes[index] for index in server.waiting], left):
                index = pipes.index(pipe)
                try:
                    server.receive(index, pipe.recv_bytes())
                except (EOFError, OSError, secagg.BadMessage):
                    server.drop(index, "the pipe is closed or the reply is bad")
        server.advance()
    return server.result


def main():
    # In a deployment each client makes its own identity, and gets the roster from someone it
    # trusts, never from the server.
    identities = [secagg.Identity.generate() for _ in range(5)]
    roster = [identity.public for identity in identities]
    processes = multiprocessing.get_context("spawn")
    pipes = []
    for index, identity in enumerate(identities):
        server_end, client_end = processes.Pipe()
        crashes_at = "input" if index == 4 else None
        arguments = (client_end, identity.export(), roster, np.full(3, index + 0.5), crashes_at)
        processes.Process(target=run_client, args=arguments, daemon=True).start()
        client_end.close()
        pipes.append(server_end)
    result = run_server(pipes, roster)
    print(f"clients {result.included} sum to {result.value}")


if __name__ == "__main__":
    main()
