"""Arrays in this process, and handles to those in a daemon."""
