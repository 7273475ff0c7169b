"""Who may use the server, and how a request is refused."""
