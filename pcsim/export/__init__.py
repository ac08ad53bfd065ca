"""Results in the formats of electrophysiology: Neo and NWB."""
