"""The load generator behind `tutti bench`. Internal: the command and its JSON are public, these names are not."""
