"""The pipeline on a real GPU, where failures come by chance and hazards cannot be seen."""
