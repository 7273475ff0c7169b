"""Wire protocols, each translated to and from the one session."""
