"""Files as asynchronous jobs, which outlive their caller and the server."""
