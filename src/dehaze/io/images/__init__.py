"""Reading and writing image and depth files."""
