"""`fedrec publish`."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import secagg
from fedrec.cli.arguments import Columns, Committee, named
from fedrec.cli.display import out
from fedrec.cli.settings import Layers, Settings, changes_from
from fedrec.data.defaults import recipe_for_readers
from fedrec.federation.guarantee import guarantee
from fedrec.recipes import layered, load_recipe


def publish(
    articles: Annotated[Path, Argument(help="The table of articles to watch.")],
    folder: Annotated[Path, Option("--out", help="Where it keeps its state, and resumes from.")],
    committee: Committee,
    readers: Annotated[int, Option(min=1, help="About how many readers have a device.")],
    admit: Annotated[
        str, Option(metavar="MODULE:FUNCTION", help="Names a device's account, or `anyone`.")
    ],
    recipes: Layers = None,
    settings: Settings = None,
    columns: Columns = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 8765,
    cert: Annotated[Path | None, Option(help="A TLS certificate.")] = None,
    cert_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    proxy_cert: Annotated[
        Path | None, Option(help="The certificate of a proxy that speaks TLS for this server.")
    ] = None,
) -> None:
    """Serve articles to readers' devices, and count and train on their reading in private."""
    from fedrec.deployment.publisher import Publisher, stored_recipe
    from fedrec.deployment.terms import check_deployable, trains
    from fedrec.deployment.watching import read_table
    from secagg.net import admission_hook

    members, hook = secagg.read_roster(committee), admission_hook(admit)
    stored = stored_recipe(folder)
    lowest = stored or load_recipe(*[] if recipes else [recipe_for_readers(readers)])
    recipe = lowest.updated({**layered(recipes or []), **changes_from(settings, False)})
    check_deployable(recipe)
    table = None if stored else read_table(articles, named(columns))

    from fedrec.deployment.encoding import encode_titles  # brings torch
    from fedrec.deployment.trained import user_encoder
    from fedrec.model.legibility import legible_titles

    if table:
        recipe = legible_titles(recipe, table.titles)
    if trains(recipe):
        user_encoder(recipe)  # refuses a model that cannot be deployed, before anything is stored
    encode = partial(encode_titles, folder / "encoder.safetensors", recipe)
    publisher = Publisher(folder, articles, recipe, readers, encode, named(columns))
    out.print(guarantee(recipe.privacy))
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("fedrec").setLevel(logging.INFO)
    tls = {"certificate": cert, "key": cert_key, "proxy_certificate": proxy_cert}
    options = {"host": host, "port": port, "allow_plaintext": proxy_cert is not None, **tls}
    asyncio.run(publisher.serve(members, admit=hook, **options))
