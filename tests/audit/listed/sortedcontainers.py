"""sortedcontainers: the order of a list and a dictionary."""

from sortedcontainers import SortedDict, SortedList

from probe import report

report(numbers=list(SortedList([3, 1, 2])), keys=list(SortedDict(b=1, a=2)))
