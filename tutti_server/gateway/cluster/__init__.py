"""The server on Ray Serve: gateways, model replicas, one replica for jobs, and a roster that knows them."""

import os

# ONNX Runtime, which runs the VAD, otherwise reports to its maker from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
