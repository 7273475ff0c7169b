"""Every rule that edits the model's words."""
