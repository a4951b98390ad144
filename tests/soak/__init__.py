"""Many mixed clients against one daemon, for a long time. Start with run.py."""
