"""The server on Ray Serve: gateway replicas, model replicas, and one roster that knows them all."""
