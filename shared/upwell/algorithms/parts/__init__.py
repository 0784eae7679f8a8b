"""What several families share. Serving imports these too, so SciPy is imported on use."""
