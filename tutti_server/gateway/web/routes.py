"""Serves the page, its files and the JavaScript client."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from tutti_server.gateway.web import editing, transcripts

_HERE = Path(__file__).parent
# A wheel holds js/src as client/.
_CLIENT = _HERE / "client" if (_HERE / "client").is_dir() else _HERE.parents[2] / "js" / "src"
# Stated here, because some systems' own tables call JavaScript plain text, which browsers then refuse.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)
router.include_router(transcripts.router)
router.include_router(editing.router)


@router.get("/")
async def page() -> Response:
    return await static("index.html")


@router.get("/static/sample.wav")
async def sample() -> Response:
    return _file(Path(str(files("tutti.samples"))), "hello.wav")


@router.get("/static/{name}")
async def static(name: str) -> Response:
    return _file(_HERE / "static", name)


@router.get("/static/tutti-asr/{name}")
async def client(name: str) -> Response:
    """Any site may import the code. Whether it may open a stream is for the guard to say."""
    response = _file(_CLIENT, name)
    response.headers["Access-Control-Allow-Origin"] = "*"
    return response


def _file(folder: Path, name: str) -> Response:
    path = next((path for path in folder.iterdir() if path.name == name), None)
    if not path:
        raise HTTPException(404)
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES.get(path.suffix))
