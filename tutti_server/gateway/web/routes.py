"""Serves the page and its files."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

_WEB = Path(__file__).with_name("static")
# Stated here, because some systems' own tables call JavaScript plain text, which browsers then refuse.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter()


@router.get("/", include_in_schema=False)
async def page() -> Response:
    return await static("index.html")


@router.get("/static/{name}", include_in_schema=False)
async def static(name: str) -> Response:
    paths = {path.name: path for path in _WEB.iterdir()}
    paths["sample.wav"] = Path(str(files("tutti.samples") / "hello.wav"))
    if name not in paths:
        raise HTTPException(404)
    return FileResponse(paths[name], headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES.get(paths[name].suffix))
