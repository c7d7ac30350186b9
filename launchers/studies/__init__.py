"""Studies: many runs from one YAML file, as one job array that ends in a table and a figure."""
