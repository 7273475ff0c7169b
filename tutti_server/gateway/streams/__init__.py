"""A session at work: its inbox, its outbox and its WebSocket."""
