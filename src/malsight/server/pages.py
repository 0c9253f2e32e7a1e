"""The service's two pages. Neither needs a build step or another host."""

from typing import Any

from fastapi.responses import HTMLResponse

from malsight.reporting.pages import render_page
from malsight.reporting.tables import Table
from malsight.result import FIELDS

_SECURITY_HEADERS = {"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}
_HOME_SCRIPT_NAMES = (
    "common.js",
    "results.js",
    "exports.js",
    "results_table.js",
    "highlighting.js",
    "heat_maps.js",
    "details.js",
    "service_client.js",
    "retries.js",
    "home.js",
)


def render_home_page(caveat: str, max_upload: int) -> HTMLResponse:
    """Render the page that scans dropped files.

    Args:
        caveat: The model's caveat.
        max_upload: The maximum size of an upload, in bytes.

    Returns:
        The response.
    """
    page_data = {"max_upload": max_upload, "fields": FIELDS}
    html = render_page(
        "home.html", "malsight", _HOME_SCRIPT_NAMES, caveat=caveat, page_data=page_data
    )
    return HTMLResponse(html, headers=_SECURITY_HEADERS)


def render_documentation_page(openapi: dict[str, Any]) -> HTMLResponse:
    """Render the page that describes the routes.

    Args:
        openapi: The service's OpenAPI document.

    Returns:
        The response.
    """
    tables = [
        _build_operation_table(f"{method.upper()} {path}", operation)
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    ]
    html = render_page("routes.html", "malsight's HTTP interface", sections=tables)
    return HTMLResponse(html, headers=_SECURITY_HEADERS)


def _build_operation_table(title: str, operation: dict[str, Any]) -> Table:
    rows = [("Purpose", " ".join(operation["description"].split()))]
    for parameter in operation.get("parameters", ()):
        rows.append((f"?{parameter['name']}=", parameter["description"]))
    for status_code, response in operation["responses"].items():
        rows.append((status_code, response["description"]))
    return Table(title, ("", ""), rows)
