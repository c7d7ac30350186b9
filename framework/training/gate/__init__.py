"""Learn the gate of the zero-shot mixture from draws of the corpus, once the network has been trained."""
