"""The stock stubs of gpuferry.proto, generated when the package is built."""
