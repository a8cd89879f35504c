"""pycparser: a declaration, parsed and written again."""

from pycparser import c_generator, c_parser

from probe import report

tree = c_parser.CParser().parse("int twice(int x) { return 2 * x; }")
report(source=c_generator.CGenerator().visit(tree))
