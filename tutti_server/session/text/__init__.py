"""What the model hears of a segment, and the text that is made of its words."""
