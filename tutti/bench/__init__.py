"""The load generator behind `tutti bench`. The command and its JSON are public; these names are not."""
