"""Records statements, and works out the shapes and dtypes of their results."""
