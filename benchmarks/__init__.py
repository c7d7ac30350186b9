"""The programs behind the figures in the docs. Run each as `python -m benchmarks.NAME`."""
