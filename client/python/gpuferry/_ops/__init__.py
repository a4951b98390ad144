"""What the calls do, and which path their data takes."""
