"""The server on Ray Serve: gateway replicas, model replicas, and one roster that knows them all."""

import os

# ONNX Runtime, which runs the VAD, otherwise reports to its maker from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
