"""Make a program's imports once on a node, before the ranks are forked, in a way that no rank can tell.

1. In a real run, two ranks record what they import and each import's side effects (`observer`, built on `tracer`).
2. The keeper stores that as the program's `profile`. Later runs take the harmless imports from it, and leave out those
   that come after a line of the program that may change a setting (`scan`).
3. The keeper, or a warm template, makes these imports under the same tracer (`loader`), undoes what they changed in
   other packages (`patches`), and hides the modules.
4. A forked rank gets each module when it imports it (`hidden_modules`), with new random state (`reseeding`).

`shared_imports.py` is the way in, and `units.py` defines the record of one import. This package may import `entry`,
`hooks`, `protocol` and `host`.
"""
