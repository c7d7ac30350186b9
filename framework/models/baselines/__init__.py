"""Whole models from other papers, against which opmix's own are compared."""
