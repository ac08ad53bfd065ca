"""Jobs whose outcome is tables and figures, for the terminal and as one HTML page."""
