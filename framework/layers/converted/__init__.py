"""neuraloperator's trained FNOs, on opmix's layers."""
