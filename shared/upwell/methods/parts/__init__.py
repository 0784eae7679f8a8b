"""What the methods are built from. Serving imports these too, so SciPy is imported on use."""
