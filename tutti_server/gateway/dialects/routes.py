"""The routes of the hosted APIs that Tutti stands in for."""

from fastapi import APIRouter

from tutti_server.gateway.dialects.deepgram import callback, flux, live, prerecorded
from tutti_server.gateway.dialects.openai import realtime, transcriptions

#: For the jobs that a dialect submits, what their webhooks carry.
WEBHOOK_BODIES = {callback.DIALECT: callback.body_of}

router = APIRouter()
for each in (flux, live, prerecorded, realtime, transcriptions):
    router.include_router(each.router)
