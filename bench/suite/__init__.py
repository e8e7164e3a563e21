"""Suite files: parsing of YAML into a validated Suite, and its expansion into cells."""
