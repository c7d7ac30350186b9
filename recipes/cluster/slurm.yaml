# Slurm's default partition. For anything more, write a site file: see docs/clusters.md.
executor: slurm
