"""From equations to a checked model: its derivatives, and its noise in generalised coordinates."""
