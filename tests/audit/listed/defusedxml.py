"""defusedxml: a parsed document."""

from defusedxml import ElementTree

from probe import report

report(attributes=ElementTree.fromstring('<a b="c"/>').attrib)
