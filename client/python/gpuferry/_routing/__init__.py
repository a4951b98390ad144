"""Which daemon a call goes to, and what a client holds there."""
