"""Files that a hub offers to anyone, such as a model, so that a cache can serve them."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from secagg.drivers.http import app
from secagg.drivers.http.committee.wire import checked_name
from secagg.drivers.http.errors import ErrorResponse
from secagg.errors import UsageError

Downloads = Callable[[str], tuple[bytes, int] | None]


def download_route(downloads: Downloads | None) -> tuple[str, str, app.Endpoint]:
    async def download(request: Request) -> Response:
        try:
            name = checked_name(request.path_params["name"])
        except UsageError:
            name = ""
        if not (found := name and downloads and downloads(name)):
            raise ErrorResponse(404, "no-download", "the server offers no download of this name")
        content, seconds = found
        return app.binary(content, {"cache-control": f"public, max-age={seconds}"})

    return "GET", "/downloads/{name}", download
