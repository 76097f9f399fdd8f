"""Reading, copying, writing and recovering bags."""
