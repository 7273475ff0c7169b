"""Short speech and runnable examples, installed as `tutti.samples`."""
