"""The commands, and the one line in which each reports a failure."""

import asyncio
import logging
import os
import textwrap
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from secagg import net
from secagg._checks import positive_number
from secagg._files import Reservation, require_new, write_new
from secagg.cli import committee as stored
from secagg.cli import committee_planning, parties, planning, rosters, spending
from secagg.cli import options as o
from secagg.cli.loading import load_task
from secagg.cli.parties import introduce, say, told_if_interrupted
from secagg.cli.rules import TrustOptions
from secagg.cli.sent_inputs import SentInputs
from secagg.cli.settings import CodecOptions, Kind, Mark, forbid
from secagg.cli.status import JoinStatus, ServeStatus
from secagg.cli.tasks import FileTask, Reading
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import RoundAborted, SecAggError, UsageError
from secagg.net import Courier, Offer, Session
from secagg.parties import keyfiles
from secagg.parties.patience import checked_patience
from secagg.parties.rosters import OwnRoster
from secagg.parties.signed_roster import SignedRoster
from secagg.parties.trust import Trust
from secagg.protocol.policy import Policy
from secagg.protocol.result import Result
from secagg.protocol.series import Series

app = typer.Typer(
    help="Add up tables or arrays, or unite ids, so that the server learns only the result.",
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print locals, such as keys and inputs
)

# Older typers raise click's errors, and newer ones those of a private copy. Both export this child.
_COMMAND_ERROR: type[Any] = next(
    parent for parent in typer.BadParameter.__mro__ if parent.__name__ == "ClickException"
)
_SENDERS_LEAVE = "a committee round, whose senders leave before there is a result"
# The library names its own arguments; here they are options.
_OPTIONS = {
    "call abandon()": "run secagg abandon",
    "give a roster": "give a --roster",
    "clip=True": "--clip",
    "epsilon and delta go": "--epsilon and --delta go",
    "epsilon=2, delta=1e-6": "--epsilon 2 --delta 1e-6",
    "allow_plaintext=True": "--allow-plaintext",
    "min_contributors=2": "--min-contributors 2",
    "to max_weight": "to --max-weight",
    "state min_senders": "state --min-senders",
    "give the codec an epsilon": "give an --epsilon",
    "Threat.malicious(dropout=)": "--dropout",
    "Threat.curious(dropout=)": "--dropout",
}


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    show_version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(f"secagg {version('secagg')}" if show_version else context.get_help())


@app.command()
def keygen(name: Annotated[Path, Argument(help="Writes NAME.key and NAME.pub.")]) -> None:
    """Make an identity: NAME.key to keep, and NAME.pub for the roster."""
    stem = name.name.removesuffix(".key")
    if not stem:
        raise UsageError("give the identity a name, as in: secagg keygen alice")
    private, public = name.with_name(f"{stem}.key"), name.with_name(f"{stem}.pub")
    require_new(private)
    require_new(public)
    identity = Identity.generate()
    write_new(private, f"{identity.export()}\n".encode(), private=True)
    write_new(public, keyfiles.roster_line(identity.public, stem).encode())
    say(f"keep {private} secret, and give {public} to the other parties")
    print(identity.public)


app.command()(rosters.roster)
app.command()(rosters.admit)
app.command()(rosters.remove)


@app.command()
@o.grouped
def serve(
    settings: CodecOptions,
    rules: TrustOptions,
    listening: o.Listening,
    out: Annotated[Path, Option(help="A new file for the result.")],
    roster: o.Roster = None,
    like: Annotated[
        Path | None, Option(help="A file with the inputs' labels, or shapes and dtypes.")
    ] = None,
    columns: o.Columns = None,
    ignore: o.Ignore = None,
    share: Annotated[bool, Option("--share", help="Send the result to its contributors.")] = False,
    wait: Annotated[float, Option(help="Seconds after which to go on without latecomers.")] = 600,
    patience: Annotated[
        float | None, Option(help="Seconds to wait for a party that is needed; by default --wait.")
    ] = None,
    deadline: Annotated[
        float | None, Option(help="Seconds for each reply; by default 60, or 600 for large ones.")
    ] = None,
    committee: o.Committee = None,
    label: o.Label = "",
    database: o.Database = None,
    wanted: o.Wanted = None,
    admit: o.Admit = None,
    at_once: o.AtOnce = None,
    place: o.Place = None,
) -> None:
    """Run one round as its server, and write the result."""
    status, kind = ServeStatus(), settings.kind
    with told_if_interrupted(status), ExitStack() as stack:
        if kind is Kind.union:
            forbid("a union", like=like, column=columns)
        reading = Reading(columns=columns or (), ignore=ignore or (), shapes_only=True)
        task = load_task(settings, like, reading)
        clients = None if roster is None else keyfiles.read_roster(roster)
        task.check_output(out)
        status.out = stack.enter_context(Reservation(out, task.result_room))
        limits = stored.limits_of(deadline=deadline, senders=at_once, place=place)
        hub_options: dict[str, Any] = vars(listening) | {"limits": limits}
        common: dict[str, Any] = {
            "context": task.context(label),
            "wait": positive_number("--wait", wait),
        }
        if committee is None:
            unused = {"database": database, "wanted": wanted, "admit": admit, "at_once": at_once}
            forbid("a round with no committee", place_seconds=place, **unused)
            if clients is None:
                raise UsageError("serve needs --roster, or --committee for a committee round")
            common |= {"trust": _checked_trust(rules, clients, task), "share": share}
            common["patience"] = checked_patience(wait if patience is None else patience)
            serving: Callable[..., Coroutine[Any, Any, Result[Any]]]
            serving = partial(parties.serve, net.Hub(clients, **hub_options), clients)
        else:
            from secagg.cli.service import CommitteeService  # its database is slow to import

            forbid(_SENDERS_LEAVE, share=share)
            forbid("a committee round, which waits for its members anyway", patience=patience)
            common |= stored.sender_counts(rules.with_committee(task.codec), wanted, clients)
            service = CommitteeService(committee, clients, admit, database, out, **hub_options)
            serving = service.serve
        if like is not None:
            _describe(task, like)
        if clients:
            introduce("roster", clients)
        result = asyncio.run(serving(task, status.out, status, **common))
        among = f" of {len(clients)}" if clients else ""
        print(f"wrote {out}: the {kind} of {len(result.included)}{among} inputs")


@app.command()
@o.grouped
def join(
    settings: CodecOptions,
    rules: TrustOptions,
    file: Annotated[Path, Argument(help="Your input: .csv, .npy, .safetensors, or ids.")],
    key: o.Key,
    roster: o.Roster = None,
    url: o.Url = o.LOCAL_SERVER,
    weight: Annotated[int | None, Option(help="Your input's weight in a mean.")] = None,
    columns: o.Columns = None,
    ignore: o.Ignore = None,
    decimal: Annotated[Mark | None, Option(help="A table's decimal mark, if unclear.")] = None,
    out: Annotated[Path | None, Option(help="A new file for the result, if it is shared.")] = None,
    ca: o.Authority = None,
    allow_plaintext: o.Plaintext = False,
    wait: Annotated[float, Option(help="Seconds to keep trying to reach the server.")] = 600,
    timeout: Annotated[float, Option(help="Seconds for the whole command.")] = 7_200,
    again: Annotated[
        bool, Option("--again", help="Answer a task again, at the input's risk.")
    ] = False,
    ledger: Annotated[
        Path | None, Option(help="The record and the budget; by default beside the key.")
    ] = None,
    committee: o.Committee = None,
    label: o.Label = "",
) -> None:
    """Contribute FILE to one round."""
    status, kind = JoinStatus(), settings.kind
    with told_if_interrupted(status), ExitStack() as stack:
        task = load_task(settings, file, Reading(weight, columns or (), ignore or (), decimal))
        identity = keyfiles.read_identity(key)
        codec = task.codec
        codec.check(task.value)
        folder = ledger or keyfiles.ledger_beside(key)
        record = SentInputs(folder, identity, task, os.fsencode(label), again=again)
        link: dict[str, Any] = {
            "ca": ca,
            "allow_plaintext": allow_plaintext,
            "patience": positive_number("--wait", wait),
            "max_payload": task.largest_result,
            "ledger": record,
        }
        # The token is not an option, since other users can read a command line.
        if token := os.environ.get("SECAGG_AUTHORIZATION"):
            link["headers"] = {"authorization": token}
        if committee is not None:
            forbid(_SENDERS_LEAVE, out=out)
            forbid("a sender, who needs only --committee", roster=roster)
            peers, least = keyfiles.read_roster(committee), rules.with_committee(codec)
            joining = partial(
                parties.send, Courier(url, identity, peers, min_senders=least, **link)
            )
        elif roster is None:
            raise UsageError("join needs --roster, or --committee for a committee round")
        else:
            peers = OwnRoster(roster, folder).current()
            # The server may bring the signed roster that admits this party.
            if identity.public not in peers and not isinstance(peers, SignedRoster):
                raise UsageError(f"the public key of {key} is not in {roster}")
            trust = _checked_trust(rules, peers, task)

            def policy(now: Mapping[PublicIdentity, str]) -> Policy:
                if now != peers:
                    introduce("the authority's new roster", now)
                record.among(now)
                return replace(trust, roster=tuple(now)).policy(codec)

            joining = partial(parties.join, Session(url, identity, roster=roster, **link), policy)
        if codec.privacy:
            forbid("a round with an epsilon, which is paid for each time", again=again)
        if out is not None:
            task.check_output(out)
            status.out = stack.enter_context(Reservation(out, task.result_room))
        timeout = positive_number("--timeout", timeout)
        # A sender learns only from the call whether it is one that it has answered, which is free.
        record.check(members_can_differ=bool(rules.dropout) and not codec.privacy)
        if codec.privacy:
            stack.enter_context(
                spending.reported(record.budget(codec.privacy), codec, adds_noise=not committee)
            )
        _describe(task, file)
        introduce("committee" if committee else "roster", peers)
        receipt = asyncio.run(joining(task, status, context=task.context(label), timeout=timeout))
        if committee is None:
            among = len(status.offer.roster if isinstance(status.offer, Offer) else peers)
            print(f"{file} is in the {kind} of {receipt.contributors} of {among} inputs")
        else:
            taken = file if status.sent else "an earlier input of this key"
            print(f"the server has {taken} for the {kind}; inputs so far: {receipt.contributors}")
        if status.out is not None:
            if not receipt.payload:
                raise SecAggError(f"the server did not share the result, so {out} was not written")
            status.out.fill(task.checked_result(receipt.payload))
            print(f"wrote {out}")


for _command in stored.member, stored.worker, stored.status, stored.abandon:
    app.command()(_command)


@app.command()
@o.grouped
def plan(
    rules: TrustOptions,
    clients: Annotated[int, Argument(help="How many take part, or may send.")],
    members: Annotated[int | None, Option(help="The size of a committee.")] = None,
    values: Annotated[int | None, Option(help="Floats in an input; by default 100,000.")] = None,
    bound: Annotated[float | None, Option(help="Their largest magnitude; by default 8.")] = None,
    precision: Annotated[float | None, Option(help="By default bound / 2^40.")] = None,
    capacity: o.Capacity = None,
    max_length: o.MaxLength = None,
    universe: o.Universe = None,
    max_norm: o.MaxNorm = None,
    epsilon: o.Epsilon = None,
    delta: o.Delta = None,
    rounds: o.Rounds = None,
) -> None:
    """Print a round's parameters, its traffic per client, and what it guarantees."""
    unites = (capacity, universe, max_length) != (None, None, None)
    kind = Kind.union if unites else Kind.sum
    bound = 8.0 if bound is None and not unites and max_norm is None else bound
    union = {"capacity": capacity, "max_length": max_length, "universe": universe}
    noise = {"max_norm": max_norm, "epsilon": epsilon, "delta": delta, "rounds": rounds}
    given: dict[str, Any] = union | noise
    settings = CodecOptions(kind, bound, precision, **given)
    codec, what = planning.model_codec(settings, values)
    if members is None:
        terms = planning.model_terms(clients, rules.among_clients(codec), codec)
        lines = planning.report(terms, what)
    else:
        lines = committee_planning.report(
            clients, members, rules.with_committee(codec), codec, what
        )
    print("\n".join(textwrap.fill(line, 88) for line in lines))


def _checked_trust(
    rules: TrustOptions, roster: Mapping[PublicIdentity, str], task: FileTask
) -> Trust:
    """Set up a round that is never run, so that impossible terms fail before anyone connects."""
    trust = rules.among_clients(task.codec)
    Series(roster, threat=trust.threat, min_contributors=trust.min_contributors).start(task.codec)
    return trust


def _describe(task: FileTask, file: Path) -> None:
    say(f"read {task.summary} from {file}")
    for remark in task.remarks:
        say(f"  {remark}")


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


_WARNINGS = _Warnings(logging.WARNING)


def _say_error(error: Exception) -> None:
    text = f"error: {error}"
    for argument, option in _OPTIONS.items():
        text = text.replace(argument, option)
    # An abort lists who was missing. In any other error a line break came from outside.
    for line in text.split("\n") if isinstance(error, RoundAborted) else [text]:
        say(line)


def run(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 0, 1 for a failure, 2 for a mistyped command, 130 for Ctrl-C."""
    logging.getLogger("secagg.net").addHandler(_WARNINGS)
    try:
        return int(app(arguments, prog_name="secagg", standalone_mode=False) or 0)
    except _COMMAND_ERROR as error:
        say(f"error: {' '.join(error.format_message().split())} (see --help)")
        return int(error.exit_code)
    except typer.Abort:
        return 130
    except (SecAggError, OSError) as error:
        _say_error(error)
    except MemoryError:
        say("error: there is not enough memory for an input of this size")
    return 1
