"""The only discretisation, and the only square-root predict, update and smooth steps."""
