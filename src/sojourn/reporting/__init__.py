"""From run folders to one page."""
