"""Choose how a step runs on a GPU, by trying the quick ways against the plain one."""
