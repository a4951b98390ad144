"""A module for each chapter of NumPy's functions. Importing one adds them to the table."""
