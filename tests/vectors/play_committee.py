"""Play a vector's committee round. Its server, members and senders may each be of any side."""

from .play import Entropy, OneRound, sent_by


def entropy_of(party):
    return Entropy(bytes.fromhex(party["entropy"]))


class CommitteeParties(OneRound):
    def __init__(self, case, server_side, member_side, sender_side):
        self.case, self.transcript, self.settled_rows = case, {}, 0
        self.server_entropy = Entropy(bytes.fromhex(case["server_entropy"]))
        self.server = server_side.CommitteeServer(case, self.server_entropy)
        self.entropy = {r: list(map(entropy_of, case[r])) for r in ("members", "clients")}
        self.members = [
            member_side.CommitteeMember(case, *pair) for pair in enumerate(self.entropy["members"])
        ]
        self.senders = [
            sender_side.Sender(case, *pair) for pair in enumerate(self.entropy["clients"])
        ]

    def party(self, index):
        return (self.senders if self.server.phase == "input" else self.members)[index]

    def deliver(self, index, reply):
        if self.server.phase == "input":
            self.server.take(reply)
        else:
            self.server.receive(index, reply)

    def play(self, until=None):
        """Stop before the exchange `until`, a phase and an index, and return its request."""
        while phase := self.server.phase:
            rows = self.transcript.setdefault(phase, [])
            parties = self.case["clients" if phase == "input" else "members"]
            index = len(rows) - self.settled_rows * (phase == "verify")
            if index == len(parties):
                self.settled_rows = len(self.transcript.get("verify", ()))
                self.server.advance()
                continue
            request, reply = self.server.request(index), None
            if (phase, index) == until:
                return request
            if parties[index].get("silent_from") != phase:
                reply = sent_by(parties[index], phase, self.party(index).respond(request))
                self.deliver(index, reply)
            rows.append([index, request, reply])
            if parties[index].get("then_verify"):
                self.server.verify()
        return None
