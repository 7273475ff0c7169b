"""Who said each word: `clusters` finds the voices, `paths` gives words to them, and `labels` names them."""
