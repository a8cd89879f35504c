"""Private: what runs under the user's interpreter, where mpjrun need not be installed.

These modules work on Python 3.8, import only the standard library and each other (relatively), and
import little of it: each import delays the job, and could hide a user's module of the same name.
"""
