"""All I/O: sockets, HTTP, the page and the command line, and the wiring between them."""
