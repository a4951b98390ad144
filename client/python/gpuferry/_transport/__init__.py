"""How a call reaches one daemon."""
