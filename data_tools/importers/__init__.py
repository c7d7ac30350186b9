"""Read other tools' files.

A container gives named arrays, and a format says what they mean, as Recordings. All that follows is shared: joining,
choosing fields, geometry, time, splits and the check of the values.
"""
