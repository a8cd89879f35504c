"""Sharing a program's imports between the ranks of a node, so that no rank can tell.

1. In a real run, two ranks record what they import and what each import does (`tracing`, `effects`, `fingerprint`).
2. The keeper stores that as the program's `profile`. Later runs take the harmless imports from it, and leave out
   those that come after a line of the program that may change a setting (`scan`).
3. The keeper, or a warm template, makes these imports under the same watch (`loading`), takes back what they changed
   in other packages (`patches`), and hides the modules.
4. A forked rank gets each module when it imports it (`hidden`), with its random state drawn anew (`renewal`).
"""
