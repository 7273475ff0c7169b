"""The entity model, which finds people and places in a segment's words."""
