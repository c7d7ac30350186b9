# Slurm, with a partition chosen for each stage. For anything more, write a site file: see docs/how-to/clusters.md.
executor: slurm
