"""The Tutti server. Nothing in this package is public API."""
