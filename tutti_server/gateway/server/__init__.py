"""Running a process: the listener, signals and logs."""
