"""What a stream reads from: PCM, a container, a file or an upload."""
