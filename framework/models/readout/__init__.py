"""Reads quantities, such as a drag, from frames. It is fitted apart from the network, so any model can have one."""
