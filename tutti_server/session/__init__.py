"""One source's state: audio and results in, requests and events out. No I/O and no clock."""
