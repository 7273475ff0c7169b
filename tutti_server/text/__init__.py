"""Words to what a reader gets: numerals, fillers, redaction and speaker labels."""
